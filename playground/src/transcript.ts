/** Shows what programs print and draw, and takes their INPUT. It keeps only the latest output. */

import { button, type Child, download, h, rendered } from "./dom";
import { MOST_TEXT, type Output } from "./protocol";
import type { Terminal } from "./python";
import { highlighted } from "./syntax";

const MOST_PARTS = 300;
const MOST_IN_ALL = 8_000_000; // characters, of text and HTML
const MOST_LINES = 2000; // of one run of text
const CHARACTER_WIDTH = 7.9;

export class Transcript implements Terminal {
  readonly element = h("div", { class: "transcript", role: "log", "aria-label": "Output" });
  /** Takes the kinds of output that are requests to the page. */
  onRequest: (output: Output) => void = () => {};
  private sizes = new WeakMap<Element, number>();
  private pending: Output[] = [];

  /** `scroller` follows the text as it grows. */
  constructor(private readonly scroller: () => HTMLElement) {}

  get columns(): number {
    return Math.max(Math.floor(this.element.clientWidth / CHARACTER_WIDTH), 32);
  }

  clear(): void {
    this.pending = [];
    this.element.replaceChildren();
    this.element.classList.remove("cut");
  }

  /** Drawn at the next frame, so a page that falls behind skips what would scroll away. */
  write(outputs: Output[]): void {
    if (!this.pending.length) requestAnimationFrame(() => this.flush());
    for (const output of outputs) {
      const last = this.pending.at(-1);
      if (output.kind === "offer" || output.kind === "learn") this.onRequest(output);
      else if (output.kind !== "text" || last?.kind !== "text") this.pending.push(output);
      else last.text = (last.text + output.text).slice(-2 * MOST_TEXT);
    }
    this.pending.splice(0, this.pending.length - MOST_PARTS - 1);
  }

  add(...children: Child[]): void {
    this.flush();
    this.following(() => this.element.append(...h("div", {}, ...children).childNodes));
  }

  flush(): void {
    const outputs = this.pending.splice(0);
    if (!outputs.length) return;
    this.following(() => {
      for (const output of outputs) this.draw(output);
    });
  }

  read(signal: AbortSignal): Promise<string | null> {
    this.flush();
    const field = h("input", { "aria-label": "Input", autocapitalize: "off", autocomplete: "off" });
    this.lastText().append(field);
    field.focus();
    return new Promise((resolve) => {
      const finish = (line: string | null) => {
        field.replaceWith(`${line ?? ""}\n`);
        resolve(line);
      };
      field.onkeydown = (event) =>
        event.key === "Enter" && !event.isComposing ? finish(field.value) : undefined;
      signal.addEventListener("abort", () => finish(null));
      if (signal.aborted) finish(null);
    });
  }

  private following(change: () => void): void {
    const scroller = this.scroller();
    const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    change();
    const parts = [...this.element.children].reverse();
    let total = 0;
    for (const [at, part] of parts.entries()) {
      total += this.sizes.get(part) ?? 0;
      if (at >= MOST_PARTS || (at > 0 && total > MOST_IN_ALL)) {
        part.remove();
        this.element.classList.add("cut");
      }
    }
    if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
  }

  private lastText(): Element {
    const last = this.element.lastElementChild;
    return last?.matches("pre.text") ? last : this.element.appendChild(h("pre", { class: "text" }));
  }

  private draw({ kind, text }: Output): void {
    if (kind === "text") {
      const part = this.lastText();
      const whole = part.textContent + text;
      const kept = whole.slice(-MOST_TEXT).split("\n").slice(-MOST_LINES).join("\n");
      part.textContent = kept;
      part.classList.toggle("cut", part.classList.contains("cut") || kept.length < whole.length);
      this.sizes.set(part, kept.length);
    } else if (kind === "warning" && this.element.lastElementChild?.matches("pre.warning")) {
      this.element.lastElementChild.append(text);
    } else {
      this.sizes.set(this.element.appendChild(partFor(kind, text)), text.length);
    }
  }
}

function partFor(kind: Output["kind"], text: string): HTMLElement {
  if (kind === "html") return rendered(text, "picture");
  if (kind === "file") return fileCard(JSON.parse(text));
  if (kind === "code") return h("pre", {}, ...highlighted(text));
  if (kind !== "error") return h("pre", { class: kind }, text.slice(0, MOST_TEXT));
  const [first = "", ...rest] = text.slice(0, MOST_TEXT).trimEnd().split("\n");
  const rows = rest.map((row) => h("span", { class: row.startsWith("  ") ? "quoted" : "" }, row));
  return h("pre", { class: kind }, h("strong", {}, first), ...rows);
}

function fileCard({ name, base64 }: { name: string; base64: string }): HTMLElement {
  const bytes = () => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const image =
    /\.png$/i.test(name) && h("img", { src: `data:image/png;base64,${base64}`, alt: name });
  return h(
    "div",
    { class: "file" },
    image,
    button(name, "download", () => download(name, bytes()), "", "Download"),
  );
}
