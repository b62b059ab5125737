/** An editor on one draft, with its buttons and its output. The course and the Editor each have one. */

import { lintGutter } from "@codemirror/lint";
import { EditorState } from "@codemirror/state";
import {
  EditorView,
  highlightActiveLine,
  highlightActiveLineGutter,
  hoverTooltip,
  keymap,
  lineNumbers,
} from "@codemirror/view";
import { button, type Child, h, MOD, rendered } from "./dom";
import { basics, placeOf, replaceText, underline } from "./editor";
import type { Actions, Mark } from "./protocol";
import { python } from "./python";
import { showLink } from "./share";
import { events, programKey, read, write } from "./store";
import { withColours } from "./syntax";
import { Transcript } from "./transcript";
import { notify, split } from "./widgets";

const TYPING_MS = 700; // of quiet, before errors are looked for

export interface Draft {
  name: string;
  /** Where its text is stored, while that differs from `original`. */
  key: string[] | null;
  original: string | null;
  /** Gives a draft with no key a home, at its first change. */
  adopt?(): Draft;
}

type Job = "run" | "check" | "format";

export class Workbench {
  readonly element: HTMLElement;
  readonly transcript: Transcript = new Transcript(() => this.pane);
  private readonly pane = h("div", { class: "scroller", tabindex: "0" }, this.transcript.element);
  private readonly activity = h("span", { class: "activity", role: "status" });
  private readonly view = new EditorView();
  private readonly stopper = button("Stop", "stop", () => python.stop(), "danger", "Stop (Esc)");
  private readonly resetter = button(
    "Reset",
    "reset",
    () => this.reset(),
    "quiet tool",
    "Start again",
  );
  private draft: Draft = { name: "", key: null, original: "" };
  private job: symbol | null = null;
  private timer = 0;

  constructor(
    private readonly check: (() => void) | null,
    placeholder: string,
    ...tools: Child[]
  ) {
    const toolbar = h(
      "div",
      { class: "toolbar" },
      button("Run", "run", () => this.run(), check ? "" : "primary", `Run (${MOD}+Enter)`),
      check && button("Check", "check", check, "primary", `Check (${MOD}+Shift+Enter)`),
      this.stopper,
      h("span", { class: "spacer" }),
      button("Format", "format", () => this.format(), "quiet tool"),
      this.resetter,
      button("Share", "share", () => showLink(this.text), "quiet tool"),
      ...tools,
    );
    const heading = h("div", { class: "heading" }, "Output", this.activity);
    const output = h("section", { class: "output" }, heading, this.pane);
    const source = h("div", { class: "source" }, this.view.dom);
    this.element = h("div", { class: "workbench" }, toolbar, split(source, output, 48));
    this.transcript.element.dataset.placeholder = placeholder;
    this.stopper.disabled = true;
    events.addEventListener("change", () => this.follow());
    python.addEventListener("state", () => {
      this.showActivity();
      // Not after a restart, since looking for errors may be what caused it.
      if (python.state.name === "ready" && python.generation === 1 && !this.job)
        this.diagnoseSoon();
    });
  }

  get text(): string {
    return this.view.state.doc.toString();
  }

  open(draft: Draft): void {
    if (draft.key && String(draft.key) === String(this.draft.key)) return;
    if (this.job) python.stop();
    this.setJob(null);
    this.draft = draft;
    this.transcript.clear();
    this.view.setState(EditorState.create({ doc: this.stored, extensions: this.extensions() }));
    this.view.dispatch({ effects: EditorView.scrollIntoView(0, { y: "end" }) });
    this.follow();
    this.diagnoseSoon();
  }

  /** The learner can take it back. */
  replace(text: string, notice: string): void {
    const [{ key }, old] = [this.draft, this.text];
    replaceText(this.view, text);
    if (key && old !== text) notify(notice, () => write(key, old));
  }

  /** Shows the output from its beginning. */
  showStart(): void {
    this.pane.scrollTop = 0;
    this.pane.scrollIntoView({ block: "nearest" });
  }

  focus(): void {
    this.view.focus();
  }

  /** Sends the editor's text to Python. Gives null if it was stopped. */
  async perform<A extends Job>(
    action: A,
    fields: Omit<Actions[A][0], "name" | "text">,
  ): Promise<Actions[A][1] | null> {
    const [job, text, { transcript }] = [Symbol(), this.text, this];
    const request = { ...fields, name: this.draft.name, text } as Actions[A][0];
    clearTimeout(this.timer);
    transcript.clear();
    this.setJob(job);
    if (action !== "format") this.pane.scrollIntoView({ block: "nearest", behavior: "smooth" });
    const reply = await python.run(action, request, {
      columns: transcript.columns,
      write: (outputs) => job === this.job && transcript.write(outputs),
      read: (signal) => transcript.read(signal),
    });
    if (job !== this.job) return null;
    this.setJob(null);
    transcript.flush();
    if (reply) this.mark(text, reply.marks);
    else if (python.state.name !== "failed")
      transcript.add(h("p", { class: "remark" }, "Stopped."));
    if (this.pane.querySelector(".picture") && !this.pane.querySelector(".error, .remark")) {
      this.showStart();
    }
    return reply;
  }

  private async run(): Promise<void> {
    const reply = await this.perform("run", {});
    for (const [name, text] of Object.entries(reply?.saved ?? {})) write(programKey(name), text);
    if (reply && !this.transcript.element.childElementCount) {
      this.transcript.add(h("p", { class: "remark" }, "It ran, and printed nothing."));
    }
  }

  private async format(): Promise<void> {
    const text = this.text;
    const reply = await this.perform("format", {});
    if (reply && text === this.text) replaceText(this.view, reply.text);
  }

  private reset(): void {
    this.replace(this.draft.original ?? this.text, "The draft was reset.");
  }

  private setJob(job: symbol | null): void {
    if (!job && document.activeElement === this.stopper) this.focus();
    this.job = job;
    this.stopper.disabled = !job;
    this.showActivity();
  }

  private showActivity(): void {
    const doing = python.state.name === "ready" ? "Running…" : "Waiting for Python…";
    this.activity.textContent = this.job ? doing : "";
  }

  private get stored(): string {
    return (this.draft.key && read(this.draft.key)) ?? this.draft.original ?? "";
  }

  /** Another tab, or a loaded file, may have changed the draft. */
  private follow(): void {
    if (this.draft.key && (read(this.draft.key) ?? this.draft.original) !== null) {
      replaceText(this.view, this.stored);
    }
    this.resetter.hidden = this.draft.original === null;
    this.resetter.disabled = this.text === this.draft.original;
  }

  private keep(): void {
    const text = this.text;
    if (text !== this.stored) {
      if (!this.draft.key) this.draft = this.draft.adopt?.() ?? this.draft;
      if (this.draft.key) write(this.draft.key, text === this.draft.original ? null : text);
    }
    this.diagnoseSoon();
  }

  private diagnoseSoon(): void {
    clearTimeout(this.timer);
    this.timer = window.setTimeout(async () => {
      const [{ name }, text] = [this.draft, this.text];
      const reply = name ? await python.ask("diagnose", { name, text }) : null;
      if (reply) this.mark(text, reply.marks);
    }, TYPING_MS);
  }

  private mark(text: string, marks: Mark[]): void {
    if (text === this.text) underline(this.view, marks);
  }

  private extensions() {
    const bind = (key: string, action: () => void) => ({
      key,
      run() {
        action();
        return true;
      },
    });
    return [
      keymap.of([
        bind("Mod-Enter", () => this.run()),
        bind("Mod-Shift-Enter", () => this.check?.()),
        bind("Shift-Alt-f", () => this.format()),
        bind("Mod-s", () => notify("Your work is saved in this browser as you type.")),
      ]),
      basics("Program"),
      lineNumbers(),
      EditorView.lineWrapping,
      lintGutter(),
      highlightActiveLine(),
      highlightActiveLineGutter(),
      EditorView.updateListener.of((update) => update.docChanged && this.keep()),
      hoverTooltip(async (view, pos) => {
        const [line, column] = placeOf(view.state.doc, pos);
        const reply = await python.ask("hover", {
          name: this.draft.name,
          text: this.text,
          line,
          column,
        });
        return reply?.html
          ? { pos, create: () => ({ dom: withColours(rendered(reply.html, "hover")) }) }
          : null;
      }),
    ];
  }
}
