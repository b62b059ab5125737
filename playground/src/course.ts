/** The course: a list of lessons, one lesson's text, and an editor for its answer. */

import { content, type Lesson } from "./content";
import { button, fill, h, type Icon, icon, MOD, rendered } from "./dom";
import type { Verdict } from "./protocol";
import { events, Progress } from "./store";
import { codeBlock, withColours } from "./syntax";
import { address, link, notify, Sidebar, split, type View } from "./widgets";
import { Workbench } from "./workbench";

const { lessons } = content;
const PLACEHOLDER = `Run (${MOD}+Enter) tries your program.\nCheck (${MOD}+Shift+Enter) grades it.`;
const prose = (html: string) => withColours(rendered(html, "prose"));

export class CourseView implements View {
  readonly element: HTMLElement;
  private readonly progress = new Progress(content.title);
  private readonly bar = h("progress", {
    max: `${lessons.length}`,
    "aria-label": "Lessons passed",
  });
  private readonly count = h("p", { class: "small" });
  private readonly sidebar = new Sidebar(
    "Lessons",
    h("h2", {}, content.title),
    this.bar,
    this.count,
  );
  private readonly heading = h("div", { class: "toolbar" });
  private readonly badge = h("span", { class: "badge" }, icon("check"), "Passed");
  private readonly page = h("article", {
    class: "scroller",
    tabindex: "0",
    "aria-label": "Lesson",
  });
  private readonly hints = h("div", { class: "hints", "aria-live": "polite" });
  private readonly hinter = button("Show a hint", "hint", () => this.giveHint());
  private readonly bench = new Workbench(() => this.check(), PLACEHOLDER);
  private lesson = lessons[0] as Lesson;
  private drawn = "";

  constructor() {
    const reading = h("div", { class: "reading" }, this.heading, this.page);
    const panes = split(reading, this.bench.element, 44);
    this.element = h("div", { class: "view course" }, this.sidebar.element, panes);
    events.addEventListener("change", () => this.showProgress());
  }

  open(name: string): string {
    const named = (wanted: string) => lessons.find((x) => [x.name, `${x.number}`].includes(wanted));
    if (name && !named(name)) notify(`There is no lesson called ${name}.`);
    const lesson = named(name) ?? named(this.progress.record.current) ?? this.lesson;
    history.replaceState(null, "", address("course", lesson.name));
    if (lesson !== this.lesson || !this.page.childElementCount) {
      this.lesson = lesson;
      this.showLesson();
    }
    this.progress.add({ current: lesson.name });
    this.bench.open({
      name: lesson.file,
      key: this.progress.draftKey(lesson.name),
      original: lesson.starter,
    });
    this.showProgress();
    this.sidebar.reveal();
    return lesson.title;
  }

  private showLesson(): void {
    const { lesson } = this;
    const arrow = (picture: Icon, label: string, to?: Lesson) => {
      const element = button(
        label,
        picture,
        () => to && location.assign(address("course", to.name)),
        "quiet bare",
      );
      element.disabled = !to;
      return element;
    };
    const focused = [...this.heading.children].indexOf(document.activeElement as Element);
    fill(
      this.heading,
      this.sidebar.opener,
      h("span", { class: "place" }, `Lesson ${lesson.number} of ${lessons.length}`),
      this.badge,
      h("span", { class: "spacer" }),
      arrow("back", "Previous lesson", lessons[lesson.number - 2]),
      arrow("next", "Next lesson", lessons[lesson.number]),
    );
    (this.heading.children[focused] as HTMLElement | undefined)?.focus();
    const points =
      lesson.points === null ? "" : `, for ${lesson.points} point${lesson.points === 1 ? "" : "s"}`;
    const solution = h("div", { class: "solution" });
    const revealer = button(
      "Show the solution",
      null,
      () => this.reveal(solution, revealer),
      "quiet",
    );
    const elsewhere = lesson.elsewhereHtml.map((html) => h("li", {}, prose(html)));
    fill(
      this.page,
      h("h1", {}, lesson.title),
      prose(lesson.textHtml),
      lesson.pictureHtml && rendered(lesson.pictureHtml, "figure prose"),
      h("section", { class: "task" }, h("h2", {}, `Your task${points}`), prose(lesson.taskHtml)),
      this.hints,
      h("div", { class: "actions" }, this.hinter, lesson.solution !== null && revealer),
      solution,
      elsewhere.length > 0 &&
        h("section", { class: "elsewhere" }, h("h2", {}, "Elsewhere"), h("ul", {}, ...elsewhere)),
    );
    this.page.scrollTop = 0;
    scrollTo(0, 0);
  }

  private reveal(place: HTMLElement, revealer: HTMLElement): void {
    const { solution, solved } = this.lesson;
    const use = button("Copy to the editor", null, () =>
      this.bench.replace(solved ?? "", "The solution has replaced your draft."),
    );
    fill(place, h("h2", {}, "Solution"), codeBlock(solution ?? ""), use);
    revealer.remove();
    use.focus();
  }

  private giveHint(): void {
    const { name } = this.lesson;
    this.progress.add({ hints: { [name]: this.progress.hints(name) + 1 } });
    if (this.hinter.hidden) this.page.focus({ preventScroll: true });
    this.hints.nextElementSibling?.scrollIntoView({ block: "nearest" });
  }

  private showProgress(): void {
    const { lesson } = this;
    const passed = new Set(this.progress.record.passed);
    const hints = lesson.hintsHtml.slice(0, this.progress.hints(lesson.name));
    const state = JSON.stringify([lesson.name, [...passed], hints.length]);
    if (state === this.drawn) return;
    this.drawn = state;
    this.bar.value = lessons.filter((each) => passed.has(each.name)).length;
    this.count.textContent = `${this.bar.value} of ${lessons.length} passed`;
    this.badge.hidden = !passed.has(lesson.name);
    this.sidebar.show(
      ...lessons.map((each) => {
        const mark = passed.has(each.name)
          ? h(
              "span",
              { class: "number passed", role: "img", "aria-label": "Passed" },
              icon("check"),
            )
          : h("span", { class: "number" }, `${each.number}`);
        return link(address("course", each.name), each === lesson, mark, h("span", {}, each.title));
      }),
    );
    const total = lesson.hintsHtml.length;
    fill(
      this.hints,
      ...hints.map((html, at) =>
        h("div", { class: "hint" }, h("h2", {}, `Hint ${at + 1} of ${total}`), prose(html)),
      ),
    );
    this.hinter.hidden = hints.length === total;
    this.hinter.lastChild?.replaceWith(
      h("span", {}, hints.length ? "Show another hint" : "Show a hint"),
    );
  }

  private async check(): Promise<void> {
    const { lesson } = this;
    const verdict = await this.bench.perform("check", { lesson: lesson.name });
    if (!verdict) return;
    if (verdict.passed) this.progress.add({ passed: [lesson.name] });
    this.bench.transcript.add(this.card(verdict));
    this.bench.showStart();
  }

  private card({ passed, headline, html }: Verdict): HTMLElement {
    const done = this.progress.record.passed;
    const at = this.lesson.number;
    const next = [...lessons.slice(at), ...lessons.slice(0, at)].find(
      (x) => !done.includes(x.name),
    );
    const onward = next
      ? h(
          "a",
          { class: "button primary", href: address("course", next.name) },
          `Next: ${next.title}`,
          icon("next"),
        )
      : h("p", {}, `That completes ${content.title}.`);
    return h(
      "div",
      { class: `verdict ${passed ? "passed" : "failed"}` },
      h("h2", {}, icon(passed ? "check" : "cross"), headline),
      rendered(html),
      passed && onward,
    );
  }
}
