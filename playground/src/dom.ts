/** Builds elements. A string child is always text, and only `rendered` parses HTML. */

export type Child = Node | string | null | undefined | false;
type Attributes = Record<string, string | boolean | undefined | ((event: Event) => void)>;

export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Attributes = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (typeof value === "string") element.setAttribute(name, value);
    else if (value) element.setAttribute(name, "");
  }
  fill(element, ...children);
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

/** For HTML from the package's renderers, which escape all text. */
export function rendered(html: string, kind = ""): HTMLElement {
  const element = h("div", { class: kind });
  element.innerHTML = html;
  for (const link of element.querySelectorAll("a")) {
    link.target = "_blank";
    link.rel = "noreferrer";
  }
  return element;
}

const ICONS = {
  run: "M7 4.5v15l12-7.5z",
  stop: "M6 6h12v12H6z",
  check: "M4.5 12.5l5 5 10-11",
  cross: "M6 6l12 12M18 6L6 18",
  reset: "M4 5v5h5M4.5 10a8 8 0 1 1 .5 5.5",
  format: "M4 5h16M10 10h10M10 14h10M4 19h16M4 9.5L6.5 12 4 14.5",
  share:
    "M10 14a4 4 0 0 0 6 0l3.5-3.5a4 4 0 0 0-6-6l-1 1M14 10a4 4 0 0 0-6 0l-3.5 3.5a4 4 0 0 0 6 6l1-1",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  upload: "M12 16V5M7 9l5-5 5 5M5 20h14",
  folder: "M3 6h6l2 2.5h10V19H3z",
  list: "M4 6h16M4 12h16M4 18h16",
  back: "M14.5 6l-6 6 6 6",
  next: "M9.5 6l6 6-6 6",
  plus: "M12 5v14M5 12h14",
  bin: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  theme: "M12 3.5a8.5 8.5 0 1 0 8.5 8.5 6 6 0 0 1-8.5-8.5z",
  hint: "M9.5 18h5M10.5 21h3M9 15c0-2-3-3-3-6a6 6 0 0 1 12 0c0 3-3 4-3 6z",
  rename: "M4 20l1-4.5L16.5 4 20 7.5 8.5 19z",
};
export type Icon = keyof typeof ICONS;

export function icon(name: Icon): SVGElement {
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("class", `icon ${name}-icon`);
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

/** One of the kind `tool` shows only its icon where space is short. */
export function button(
  label: string,
  picture: Icon | null,
  action: () => void,
  kind = "",
  title = label,
): HTMLButtonElement {
  const attributes = { type: "button", class: `button ${kind}`, title, onclick: () => action() };
  return h("button", attributes, picture && icon(picture), h("span", { class: "label" }, label));
}

export const MOD = /Mac|iPhone|iPad/.test(navigator.platform) ? "⌘" : "Ctrl";

export function download(name: string, data: BlobPart): void {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
