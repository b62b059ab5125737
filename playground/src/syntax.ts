/** Colours, indentation and completion, from the patterns and words that the package gives. */

import { type Completion, type CompletionContext, ifNotIn } from "@codemirror/autocomplete";
import {
  indentService,
  LanguageSupport,
  StreamLanguage,
  syntaxHighlighting,
} from "@codemirror/language";
import { highlightCode, tagHighlighter, tags } from "@lezer/highlight";
import { content } from "./content";
import { fill, h } from "./dom";

const INDENT = 2;
const TOKENS: Record<string, string> = {
  "comment.line": "comment",
  "string.quoted": "string",
  "keyword.control": "keyword",
  "storage.type": "typeName",
  "constant.language": "macroName",
  "support.function": "macroName",
  "constant.numeric": "number",
};

// The one rule without a name is for a statement's first word.
const rules = content.grammar.patterns.map(({ match, name = "keyword.control" }) => ({
  pattern: new RegExp(match.replaceAll("(?i:", "(?:"), "iy"),
  token: TOKENS[name.split(".", 2).join(".")] ?? null,
}));
const { increaseIndentPattern, decreaseIndentPattern } = content.language.indentationRules;
const opens = new RegExp(increaseIndentPattern.pattern, "i");
const closes = new RegExp(decreaseIndentPattern.pattern, "i");

const words: Completion[] = [
  ...content.keywords.map((label) => ({ label })),
  ...content.help.flatMap(({ name, pages }) => {
    const form = pages[0]?.forms[0]?.replace(/^(KERNEL|FUNCTION) /, "") ?? "";
    const isName =
      form.startsWith(name) && /^\w+\$?$/.test(name) && !content.keywords.includes(name);
    return isName ? [{ label: name, detail: form.slice(name.length) }] : [];
  }),
];

function complete(context: CompletionContext) {
  const typed = context.matchBefore(/\b[A-Za-z]\w*/);
  if (!typed || (typed.text.length < 2 && !context.explicit)) return null;
  const text = context.state.sliceDoc(0, typed.from).replace(/'.*|".*?"/g, "");
  const own = [...new Set(text.match(/\b[A-Za-z]\w+[$%]?/g))].map((label) => ({ label }));
  const known = new Map([...own, ...words].map((word) => [word.label.toUpperCase(), word]));
  const start = typed.text.toUpperCase();
  const options = [...known].filter(([key]) => key.startsWith(start)).map(([, word]) => word);
  return known.has(start) && !context.explicit ? null : { from: typed.from, options };
}

const language = StreamLanguage.define({
  token(stream) {
    for (const { pattern, token } of rules) {
      pattern.lastIndex = stream.pos;
      if (pattern.test(stream.string) && pattern.lastIndex > stream.pos) {
        stream.pos = pattern.lastIndex;
        return token;
      }
    }
    stream.next();
    return null;
  },
  languageData: {
    commentTokens: { line: "'" },
    indentOnInput: new RegExp(`${closes.source}$`, "i"),
    autocomplete: ifNotIn(["comment", "string"], complete),
  },
});

const indentation = indentService.of((context, position) => {
  const line = context.lineAt(position, 1);
  let above = { text: "", from: line.from };
  if (context.simulatedBreak === position) above = context.lineAt(position, -1);
  while (!above.text.trim() && above.from > 0) above = context.lineAt(above.from - 1, -1);
  const steps = Number(opens.test(above.text)) - Number(closes.test(line.text));
  return Math.max(above.text.search(/\S|$/) + INDENT * steps, 0);
});

const highlighter = tagHighlighter(
  (["comment", "string", "keyword", "typeName", "macroName", "number"] as const).map((name) => ({
    tag: tags[name],
    class: `tok-${name}`,
  })),
);

export const tileBasic = new LanguageSupport(language, [
  indentation,
  syntaxHighlighting(highlighter),
]);

export function highlighted(code: string): Node[] {
  const nodes: Node[] = [];
  const add = (text: string, kind = "") =>
    nodes.push(kind ? h("span", { class: kind }, text) : new Text(text));
  highlightCode(code, language.parser.parse(code), highlighter, add, () => add("\n"));
  return nodes;
}

export function codeBlock(code: string): HTMLElement {
  return h("pre", { class: "code", tabindex: "0" }, ...highlighted(code.trimEnd()));
}

/** Colours the TileBASIC among some rendered Markdown. */
export function withColours(element: HTMLElement): HTMLElement {
  const blocks = ".language-basic, .language-tbas, .language-tilebasic";
  for (const code of element.querySelectorAll(blocks)) fill(code, ...highlighted(code.textContent));
  return element;
}
