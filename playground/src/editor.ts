/** CodeMirror, set up for TileBASIC. Tab leaves it, unless a completion is on offer. */

import {
  acceptCompletion,
  autocompletion,
  closeCompletion,
  moveCompletionSelection,
  startCompletion,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, isolateHistory } from "@codemirror/commands";
import { bracketMatching, indentOnInput } from "@codemirror/language";
import { type Diagnostic, lintKeymap, setDiagnostics } from "@codemirror/lint";
import { searchKeymap } from "@codemirror/search";
import { type Extension, Prec, type Text } from "@codemirror/state";
import { drawSelection, EditorView, highlightSpecialChars, keymap } from "@codemirror/view";
import type { Mark, Place } from "./protocol";
import { tileBasic } from "./syntax";

export function basics(label: string): Extension {
  return [
    tileBasic,
    history(),
    drawSelection(),
    highlightSpecialChars(),
    indentOnInput(),
    bracketMatching(),
    autocompletion({ defaultKeymap: false, icons: false }),
    // Enter never completes, since a line often ends in the start of some keyword.
    Prec.highest(
      keymap.of([
        { key: "Tab", run: acceptCompletion },
        { key: "Ctrl-Space", run: startCompletion },
        { key: "Escape", run: closeCompletion },
        { key: "ArrowDown", run: moveCompletionSelection(true) },
        { key: "ArrowUp", run: moveCompletionSelection(false) },
      ]),
    ),
    Prec.low(keymap.of([...defaultKeymap, ...historyKeymap, ...searchKeymap, ...lintKeymap])),
    EditorView.contentAttributes.of({ "aria-label": label }),
  ];
}

/** As one step to undo. Only what differs is replaced, so the cursor stays where it can. */
export function replaceText(view: EditorView, text: string): void {
  const old = view.state.doc.toString();
  if (old === text) return;
  const most = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < most && old[start] === text[start]) start++;
  while (end < most - start && old.at(-1 - end) === text.at(-1 - end)) end++;
  const changes = {
    from: start,
    to: old.length - end,
    insert: text.slice(start, text.length - end),
  };
  view.dispatch({ changes, annotations: isolateHistory.of("full") });
}

function offsetOf(doc: Text, [number, column]: Place): number {
  if (number > doc.lines) return doc.length;
  const line = doc.line(number);
  return line.from + [...line.text].slice(0, column - 1).join("").length;
}

export function placeOf(doc: Text, offset: number): Place {
  const line = doc.lineAt(offset);
  return [line.number, [...line.text.slice(0, offset - line.from)].length + 1];
}

export function underline(view: EditorView, marks: Mark[]): void {
  const { doc } = view.state;
  const diagnostics = marks.map(({ from, to, message, severity }): Diagnostic => {
    const start = offsetOf(doc, from);
    const end = Math.min(offsetOf(doc, to), doc.lineAt(start).to);
    return { from: start, to: Math.max(start, end), message, severity };
  });
  view.dispatch(setDiagnostics(view.state, diagnostics));
}
