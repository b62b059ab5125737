/** HELP's pages, with an index and a search. */

import { content, type HelpPage, type Topic } from "./content";
import { button, fill, h } from "./dom";
import { codeBlock } from "./syntax";
import { address, link, Sidebar, type View } from "./widgets";

const namesOf = (topic: Topic) => [topic.name, ...topic.aliases].map((name) => name.toUpperCase());
const addressOf = (topic: Topic) => address("help", topic.name);
const byGroup = (topics: Topic[]) => [...Map.groupBy(topics, (topic) => topic.group)];

/** Those with the words in their names, and then those with them in their text. */
function search(query: string): Topic[] {
  const words = query.trim().toUpperCase();
  const named = content.help.filter((topic) => namesOf(topic).some((name) => name.includes(words)));
  if (!words) return named;
  const mentions = (topic: Topic) =>
    topic.pages.some((page) => page.paragraphs.join(" ").toUpperCase().includes(words));
  const others = content.help.filter((topic) => !named.includes(topic) && mentions(topic));
  return [
    ...named
      .sort((a, b) => a.name.length - b.name.length)
      .map((topic) => ({ ...topic, group: "By name" })),
    ...others.map((topic) => ({ ...topic, group: "In the text" })),
  ];
}

export class HelpView implements View {
  readonly element: HTMLElement;
  private readonly query = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search HELP",
  });
  private readonly sidebar = new Sidebar("Topics", this.query);
  private readonly page = h("article", { class: "column" });
  private readonly pane = h("div", { class: "scroller", tabindex: "0" }, this.page);
  private readonly crumb = h("span", { class: "place" });
  private topic: Topic | undefined;

  constructor(private readonly tryOut: (example: string) => void) {
    const index = h("a", { href: address("help") }, "All topics");
    const toolbar = h("div", { class: "toolbar" }, this.sidebar.opener, index, this.crumb);
    const reading = h("div", { class: "reading" }, toolbar, this.pane);
    this.element = h("div", { class: "view help" }, this.sidebar.element, reading);
    this.query.oninput = () => this.showList();
    this.query.onkeydown = (event) => {
      if (event.key === "Enter") this.sidebar.element.querySelector("a")?.click();
    };
  }

  open(name: string): string {
    const topic =
      content.help.find((each) => each.name === name) ??
      content.help.find((each) => namesOf(each).includes(name.toUpperCase()));
    this.topic = topic;
    this.crumb.textContent = topic ? `/ ${topic.group}` : "";
    if (topic)
      fill(this.page, h("h1", {}, topic.name), ...topic.pages.map((page) => this.section(page)));
    else this.showIndex();
    this.showList();
    this.sidebar.reveal();
    this.pane.scrollTop = 0;
    scrollTo(0, 0);
    return topic?.name ?? "Help";
  }

  private section({ forms, paragraphs, example, output }: HelpPage): HTMLElement {
    return h(
      "section",
      { class: "prose topic" },
      forms.length > 0 && codeBlock(forms.join("\n")),
      ...paragraphs.map((text) => h("p", {}, text)),
      example && h("h2", {}, "Example"),
      example && codeBlock(example),
      output && h("pre", { class: "code prints", tabindex: "0" }, output),
      example && button("Try it at the prompt", "run", () => this.tryOut(example)),
    );
  }

  private showIndex(): void {
    const chip = (topic: Topic) =>
      h("a", { class: "button chip", href: addressOf(topic) }, topic.name);
    fill(
      this.page,
      h("h1", {}, "Help"),
      h(
        "p",
        {},
        "This page runs TileBASIC in your browser, on the reference device, which is exact but slow. The cpu and gpu devices, EXPLAIN, BF16 and the 8-bit floats need the full product: run ",
        h("code", {}, "pip install ."),
        " in a copy of its source.",
      ),
      ...byGroup(content.help).flatMap(([group, topics]) => [
        h("h2", {}, group),
        h("div", { class: "actions" }, ...topics.map(chip)),
      ]),
      h(
        "p",
        { class: "small colophon" },
        `TileBASIC ${content.version}. `,
        h("a", { href: "licenses.txt" }, "Third-party licences"),
      ),
    );
  }

  private showList(): void {
    const items = byGroup(search(this.query.value)).flatMap(([group, topics]) => [
      h("h3", {}, group),
      ...topics.map((topic) =>
        link(addressOf(topic), topic.name === this.topic?.name, h("span", {}, topic.name)),
      ),
    ]);
    this.sidebar.show(...(items.length ? items : [h("h3", {}, "Nothing found")]));
  }
}
