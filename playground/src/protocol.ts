/** What passes between the page and the worker. tilebasic/browser/server.py answers the requests. */

/** A line and a column, from 1. A column counts code points. */
export type Place = [number, number];

export interface Mark {
  from: Place;
  to: Place;
  message: string;
  severity: "error" | "warning";
}

/** The text of each program, by the name of its file. */
export type Programs = Record<string, string>;
type File = { name: string; text: string };

export interface Actions {
  run: [File, { marks: Mark[]; saved: Programs }];
  check: [File & { lesson: string }, Verdict];
  submit: [
    { text: string },
    { program: string; paused: string; stopped: boolean; saved: Programs },
  ];
  isComplete: [{ text: string }, { complete: boolean }];
  restore: [{ text: string }, object];
  diagnose: [File, { marks: Mark[] }];
  hover: [File & { line: number; column: number }, { html: string }];
  format: [File, { text: string; marks: Mark[] }];
}

export interface Verdict {
  passed: boolean;
  headline: string;
  html: string;
  marks: Mark[];
}

export interface Output {
  kind: "text" | "warning" | "error" | "code" | "heading" | "html" | "file" | "offer" | "learn";
  text: string;
}

/** The most text that is kept of one program's output, in characters. The end is kept. */
export const MOST_TEXT = 100_000;

export type ToWorker =
  /** The page revokes `alive`, the address of a blob, to stop the request. */
  { type: "request"; json: string; alive: string } | { type: "line"; text: string | null };

export type FromWorker =
  | { type: "progress"; share: number }
  | { type: "ready" }
  | { type: "output"; outputs: Output[] }
  | { type: "read" }
  | { type: "reply"; json: string }
  | { type: "failed"; reason: string };
