/** The Editor: the learner's own programs, the examples, and a program that came in a link. */

import { content } from "./content";
import { button, download, h, MOD } from "./dom";
import { decode } from "./share";
import { events, freeName, programKey, programs, read, write } from "./store";
import { address, dialog, link, notify, Sidebar, type View } from "./widgets";
import { Workbench } from "./workbench";

const LAST = ["editor", "current"];
const exampleCalled = (name: string) => content.examples.find((each) => each.name === name);

export class ProgramsView implements View {
  readonly element: HTMLElement;
  private readonly sidebar = new Sidebar(
    "Programs",
    button("New program", "plus", () => this.create()),
  );
  private readonly title = h("span", { class: "place" });
  private readonly banner = h("p", { class: "banner", hidden: true });
  private readonly ownTools = [
    button("Rename", "rename", () => this.rename(), "quiet tool"),
    button("Delete", "bin", () => this.remove(), "quiet tool"),
  ];
  private readonly bench: Workbench = new Workbench(
    null,
    `Run (${MOD}+Enter) shows the program's output here.`,
    button(
      "Download",
      "download",
      () => download(this.name || "shared.tbas", this.bench.text),
      "quiet tool",
    ),
    ...this.ownTools,
  );
  /** Empty for a shared program that has not been changed. */
  private name = "";
  private drawn = "";

  constructor() {
    const toolbar = this.bench.element.querySelector(".toolbar");
    toolbar?.prepend(this.sidebar.opener);
    toolbar?.querySelector(".spacer")?.append(this.title);
    toolbar?.after(this.banner);
    this.element = h("div", { class: "view programs" }, this.sidebar.element, this.bench.element);
    this.banner.append(
      "This program came in a link, and has not been run. A change saves it as a new program of yours.",
    );
    events.addEventListener("change", () => this.showList());
  }

  open(wanted: string): string {
    const exists = (name: string) => exampleCalled(name) || read(programKey(name)) !== null;
    if (wanted && !exists(wanted)) notify(`This browser has no program called ${wanted}.`);
    const name = [wanted, read(LAST) ?? ""].find(exists) ?? content.examples[0]?.name ?? "";
    this.bench.open(this.draftOf(name));
    this.sidebar.reveal();
    return name;
  }

  openShared(code: string): string {
    const original = decode(code);
    if (original === null) {
      notify("The link is damaged. It may have been cut short.");
      return this.open("");
    }
    this.name = "";
    const adopt = () => this.draftOf(freeName("shared"));
    this.bench.open({
      name: "shared.tbas",
      key: null,
      original: original.replace(/\r\n?/g, "\n"),
      adopt,
    });
    this.showList();
    return "A shared program";
  }

  /** Makes it the current program. */
  private draftOf(name: string) {
    this.name = name;
    history.replaceState(null, "", address("editor", name));
    this.showList();
    queueMicrotask(() => write(LAST, name));
    return { name, key: programKey(name), original: exampleCalled(name)?.text ?? null };
  }

  private showList(): void {
    const stored = Object.keys(programs());
    const state = JSON.stringify([this.name, stored]);
    if (state === this.drawn) return;
    this.drawn = state;
    const own = stored
      .filter((name) => !exampleCalled(name))
      .map((name) => ({ name, group: "Your programs" }));
    const groups = Map.groupBy([...own, ...content.examples], (each) => each.group);
    this.sidebar.show(
      ...[...groups].flatMap(([group, members]) => [
        h("h3", {}, group),
        ...members.map(({ name }) => {
          const mark = exampleCalled(name) && stored.includes(name) && h("em", {}, "edited");
          return link(address("editor", name), name === this.name, h("span", {}, name), mark);
        }),
      ]),
    );
    this.title.textContent = this.name;
    this.banner.hidden = Boolean(this.name);
    for (const tool of this.ownTools) tool.hidden = !this.name || Boolean(exampleCalled(this.name));
  }

  private create(): void {
    const name = freeName("program");
    write(programKey(name), "");
    history.pushState(null, "");
    this.open(name);
    this.sidebar.close();
    this.bench.focus();
  }

  private remove(): void {
    const [key, text] = [programKey(this.name), this.bench.text];
    write(key, null);
    notify(`${this.name} was deleted.`, () => write(key, text));
    this.open("");
  }

  private rename(): void {
    const field = h("input", {
      value: this.name,
      "aria-label": "Name",
      maxlength: "80",
      oninput: () => field.setCustomValidity(""),
    });
    const submit = (event: Event) => {
      event.preventDefault();
      const typed = field.value.trim();
      const name = /\.t?bas$/i.test(typed) ? typed : `${typed}.tbas`;
      if (!/^[^./\\:*?"<>|][^/\\:*?"<>|]*$/.test(name)) {
        field.setCustomValidity("That cannot be a file's name.");
      } else if (name !== this.name && (exampleCalled(name) || read(programKey(name)) !== null)) {
        field.setCustomValidity("Another program has that name.");
      }
      if (!field.reportValidity()) return;
      const [old, text] = [this.name, this.bench.text];
      write(programKey(old), null);
      write(programKey(name), text);
      this.open(name);
      box.close();
    };
    const box = dialog(
      "Rename the program",
      h(
        "form",
        { class: "actions", onsubmit: submit },
        field,
        h("button", { class: "button primary" }, "Rename"),
      ),
    );
    field.setSelectionRange(0, this.name.lastIndexOf("."));
  }
}
