/** The prompt. Its program and its history are stored, and its variables live in the worker. */

import { insertNewlineAndIndent } from "@codemirror/commands";
import { EditorView, keymap, placeholder } from "@codemirror/view";
import { content } from "./content";
import { button, h } from "./dom";
import { basics } from "./editor";
import { python } from "./python";
import { programKey, read, write } from "./store";
import { highlighted } from "./syntax";
import { Transcript } from "./transcript";
import { address, type View } from "./widgets";

const PROGRAM = ["prompt", "program"];
const HISTORY = ["prompt", "history"];
const TYPING = ["prompt", "typing"];
const MOST_HISTORY = 200;
const SUGGESTIONS = [
  "ARANGE(8) ^ 2",
  "SHOW LAYOUT((4, 8))",
  "TRACE Add(ONES(5000), ONES(5000))",
  "HELP START",
];

function history(): string[] {
  try {
    return [...JSON.parse(read(HISTORY) ?? "[]")].map(String);
  } catch {
    return [];
  }
}

export class PromptView implements View {
  readonly element: HTMLElement;
  private readonly pane = h("div", { class: "scroller" });
  private readonly transcript = new Transcript(() => this.pane);
  private readonly place = h("span", { class: "place", role: "status" });
  private readonly stopper = button("Stop", "stop", () => python.stop(), "danger", "Stop (Esc)");
  private readonly steppers = Object.entries({
    Step: "STEP",
    Continue: "CONT",
    Leave: "LEAVE",
  }).map(([label, command]) =>
    button(label, null, () => this.submit(command), label === "Step" ? "primary" : "", command),
  );
  private readonly view = new EditorView({
    doc: read(TYPING) ?? "",
    extensions: this.extensions(),
  });
  /** The stored program that Python has, and in which worker. */
  private known = { program: "", generation: 0 };
  private queue = Promise.resolve();
  /** Presses of Enter that Python has yet to judge. */
  private unsettled = 0;
  private recalled = { back: 0, typed: "" };

  constructor() {
    const suggestions = SUGGESTIONS.map((text) =>
      button(text, null, () => this.submit(text), "chip", "Try it"),
    );
    const welcome = h(
      "div",
      { class: "welcome" },
      h("h1", {}, "The prompt"),
      h(
        "p",
        {},
        `TileBASIC ${content.version}, on the reference device. A statement runs at once, an expression prints its value, and a block waits for its end. Try one of these:`,
      ),
      h("div", { class: "actions" }, ...suggestions),
    );
    const entry = h("div", { class: "entry" }, this.view.dom);
    this.pane.append(h("div", { class: "column" }, welcome, this.transcript.element, entry));
    this.pane.addEventListener("click", (event) => {
      if ((event.target as Element).matches(".scroller, .column, .entry")) this.view.focus();
    });
    const clearer = button(
      "Clear",
      "bin",
      () => this.transcript.clear(),
      "quiet tool",
      "Clear the screen",
    );
    const spacer = h("span", { class: "spacer" }, this.place);
    const toolbar = h("div", { class: "toolbar" }, ...this.steppers, this.stopper, spacer, clearer);
    this.element = h("div", { class: "view prompt" }, toolbar, this.pane);
    this.stopper.disabled = true;
    this.showPaused("");
    this.transcript.onRequest = ({ kind, text }) =>
      kind === "learn" ? location.assign(address("course", text)) : this.offer(text);
  }

  open(): string {
    this.view.focus();
    return "The prompt";
  }

  /** Puts text at the prompt, to be changed or entered. */
  offer(text: string): void {
    const { doc } = this.view.state;
    const changes = { from: 0, to: doc.length, insert: text };
    this.view.dispatch({
      changes,
      selection: { anchor: this.view.state.toText(text).length },
      scrollIntoView: true,
    });
  }

  private get text(): string {
    return this.view.state.doc.toString();
  }

  /** Entries wait their turn, so a fast typist interrupts nothing. */
  private enqueue(work: () => Promise<void>): void {
    this.queue = this.queue.then(work);
  }

  private submit(text: string): void {
    this.enqueue(() => this.take(text));
  }

  private async take(text: string): Promise<void> {
    const earlier = history().filter((entry) => entry !== text);
    write(HISTORY, JSON.stringify([...earlier, text].slice(-MOST_HISTORY)));
    this.recalled.back = 0;
    this.transcript.add(h("pre", { class: "typed" }, ...highlighted(text)));
    this.pane.scrollTop = this.pane.scrollHeight;
    this.stopper.disabled = false;
    await this.execute(text);
    const active = document.activeElement;
    this.stopper.disabled = true;
    const isLost =
      !active?.checkVisibility() || active === document.body || active === this.stopper;
    if (isLost) this.view.focus();
  }

  private async execute(text: string): Promise<void> {
    const stored = { program: read(PROGRAM) ?? "", generation: python.generation };
    const had = this.known.generation === stored.generation ? this.known.program : "";
    const isRestored =
      had === stored.program ||
      (await python.run("restore", { text: stored.program }, this.transcript));
    const reply = isRestored ? await python.run("submit", { text }, this.transcript) : null;
    this.transcript.flush();
    if (!reply || reply.stopped) this.transcript.add(h("p", { class: "remark" }, "Stopped."));
    this.showPaused(reply?.paused ?? "");
    if (!reply) return;
    this.known = { program: reply.program, generation: python.generation };
    if (reply.program !== stored.program) write(PROGRAM, reply.program || null);
    for (const [name, saved] of Object.entries(reply.saved)) write(programKey(name), saved);
  }

  private showPaused(place: string): void {
    this.place.textContent = place && `Paused in ${place}`;
    for (const each of this.steppers) each.hidden = !place;
  }

  /** Enter adds a line at once. Only Python can tell whether the lines before it are an entry. */
  private enter(): boolean {
    const { doc, selection } = this.view.state;
    if (doc.lineAt(selection.main.head).number < doc.lines) return false;
    if (!this.text.trim()) return true;
    this.view.dispatch({ selection: { anchor: doc.length } });
    insertNewlineAndIndent(this.view);
    this.unsettled++;
    this.enqueue(async () => {
      const text = this.text
        .split("\n")
        .slice(0, -this.unsettled--)
        .join("\n");
      const reply = await python.run("isComplete", { text }, this.transcript);
      if (!reply?.complete || !this.text.startsWith(`${text}\n`)) return;
      const ahead = this.text.slice(text.length + 1).replace(/^ +/, "");
      this.view.dispatch({ changes: { from: 0, to: this.text.length - ahead.length } });
      if (text.trim()) await this.take(text);
    });
    return true;
  }

  private recall(step: number): boolean {
    const { doc, selection } = this.view.state;
    if (doc.lineAt(selection.main.head).number !== (step > 0 ? 1 : doc.lines)) return false;
    const [entries, back] = [history(), this.recalled.back + step];
    if (back < 0 || back > entries.length) return false;
    this.recalled = { back, typed: this.recalled.back ? this.recalled.typed : this.text };
    this.offer(back ? (entries.at(-back) ?? "") : this.recalled.typed);
    return true;
  }

  private extensions() {
    const interrupt = (view: EditorView) => {
      if (view.state.selection.main.empty) python.stop();
      return false;
    };
    const force = () => {
      if (this.text.trim()) this.submit(this.text);
      this.offer("");
      return true;
    };
    return [
      keymap.of([
        { key: "Enter", run: () => this.enter(), shift: insertNewlineAndIndent },
        { key: "Mod-Enter", run: force },
        { key: "ArrowUp", run: () => this.recall(1) },
        { key: "ArrowDown", run: () => this.recall(-1) },
        { key: "Ctrl-c", run: interrupt },
      ]),
      basics("Prompt"),
      placeholder("Type here, and press Enter"),
      EditorView.lineWrapping,
      EditorView.updateListener.of(
        (update) => update.docChanged && write(TYPING, this.text || null),
      ),
    ];
  }
}
