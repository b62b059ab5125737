/** The parts that several views share: notices, dialogs, sidebars and dividers. */

import { button, type Child, fill, h } from "./dom";

export interface View {
  element: HTMLElement;
  /** `argument` is what follows the view's name in the address. Returns the page's title. */
  open(argument: string): string;
}

export function address(view: string, argument = ""): string {
  return `#/${view}${argument && `/${encodeURIComponent(argument)}`}`;
}

const NOTICE_MS = 7000;
export const notices = h("div", { class: "notices", role: "status" });

export function notify(text: string, undo?: () => void): void {
  const notice = h("div", { class: "notice" }, h("span", {}, text));
  if (undo) {
    const undoer = notice.appendChild(button("Undo", null, undo));
    undoer.addEventListener("click", () => notice.remove());
  }
  fill(notices, notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
}

export function dialog(title: string, ...children: Child[]): HTMLDialogElement {
  const close = button("Close", "cross", () => element.close(), "quiet bare");
  const body = h("div", {}, h("header", {}, h("h2", {}, title), close), ...children);
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, body);
  element.addEventListener("mousedown", (event) => event.target === element && element.close());
  document.body.append(element);
  element.showModal();
  element.querySelector<HTMLElement>("input:not([hidden]), .primary")?.focus();
  return element;
}

/** A column on a wide screen, and on a narrow one a drawer that `opener` shows. */
export class Sidebar {
  readonly element: HTMLElement;
  readonly opener: HTMLButtonElement;
  private readonly list = h("div", { class: "links" });

  constructor(label: string, ...head: Child[]) {
    const top = h("div", { class: "top" }, ...head);
    this.element = h("nav", { class: "sidebar", popover: "auto", "aria-label": label });
    this.element.append(top, this.list);
    this.opener = button(label, "list", () => {}, "quiet bare opener");
    this.opener.popoverTargetElement = this.element;
    this.element.addEventListener("toggle", () => this.reveal());
    this.list.addEventListener("click", (event) => {
      if ((event.target as Element).closest("a")) this.close();
    });
    this.list.addEventListener("keydown", (event) => this.moveFocus(event));
  }

  /** Only one link is a tab stop, and the arrow keys reach the others. */
  show(...items: Child[]): void {
    const hadFocus = this.list.contains(document.activeElement);
    fill(this.list, ...items);
    const stop = this.current ?? this.list.querySelector("a");
    for (const link of this.list.querySelectorAll("a")) link.tabIndex = link === stop ? 0 : -1;
    if (hadFocus) stop?.focus();
  }

  reveal(): void {
    const [list, current] = [this.list, this.current];
    const top = (current?.offsetTop ?? 0) - list.offsetTop;
    const isSeen = top >= list.scrollTop && top + 48 <= list.scrollTop + list.clientHeight;
    if (!isSeen) list.scrollTop = top - list.clientHeight / 3;
  }

  close(): void {
    if (this.element.matches(":popover-open")) this.element.hidePopover();
  }

  private get current(): HTMLElement | null {
    return this.list.querySelector("[aria-current]");
  }

  private moveFocus(event: KeyboardEvent): void {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    const links = [...this.list.querySelectorAll("a")];
    links[links.indexOf(event.target as HTMLAnchorElement) + step]?.focus();
    event.preventDefault();
  }
}

export function link(href: string, isCurrent: boolean, ...children: Child[]): HTMLAnchorElement {
  return h("a", { href, "aria-current": isCurrent && "page" }, ...children);
}

/** Two panes with a divider to drag. The style sheet decides whether they are side by side. */
export function split(first: HTMLElement, second: HTMLElement, share: number): HTMLElement {
  const handle = h("div", { class: "divider", role: "separator", tabindex: "0" });
  const element = h("div", { class: "split" }, first, handle, second);
  const move = (to: number) => {
    share = Math.min(Math.max(to, 15), 85);
    element.style.setProperty("--share", `${share}%`);
    handle.ariaValueNow = share.toFixed();
  };
  handle.ariaLabel = "Resize the panes";
  handle.onpointerdown = (event) => handle.setPointerCapture(event.pointerId);
  handle.onpointermove = (event) => {
    if (!handle.hasPointerCapture(event.pointerId)) return;
    const { left, top, width, height } = element.getBoundingClientRect();
    const isRow = getComputedStyle(element).flexDirection === "row";
    move(100 * (isRow ? (event.clientX - left) / width : (event.clientY - top) / height));
  };
  handle.onkeydown = (event) => {
    move(share + ({ ArrowLeft: -5, ArrowUp: -5, ArrowRight: 5, ArrowDown: 5 }[event.key] ?? 0));
  };
  move(share);
  return element;
}
