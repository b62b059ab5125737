/**
 * The learner's work, in localStorage. This is a stored format: docs/playground.md lists the keys.
 *
 * Each fact has its own key and is written as it changes, so two tabs lose none of each other's.
 */

import type { Programs } from "./protocol";

const FORMAT = 1;
const PREFIX = `tilebasic/${FORMAT}/`;

type Key = string[];

/** Sends `change` after a write here or in another tab, and `unsaved` if the browser refuses one. */
export const events = new EventTarget();
const unsaved = new Map<string, string | null>();

const nameOf = (key: Key) => PREFIX + key.map(encodeURIComponent).join("/");

function storage(): Storage | null {
  try {
    return localStorage;
  } catch {
    return null; // the browser's settings forbid it
  }
}

export function read(key: Key): string | null {
  const name = nameOf(key);
  return (unsaved.has(name) ? unsaved.get(name) : storage()?.getItem(name)) ?? null;
}

export function write(key: Key, value: string | null): void {
  if (read(key) === value) return;
  const name = nameOf(key);
  try {
    if (value === null) localStorage.removeItem(name);
    else localStorage.setItem(name, value);
    unsaved.delete(name);
  } catch {
    unsaved.set(name, value);
    events.dispatchEvent(new Event("unsaved"));
  }
  events.dispatchEvent(new Event("change"));
}

/** The next part of each key that starts with these. */
function under(key: Key): string[] {
  const start = `${nameOf(key)}/`;
  const names = [...Object.keys(storage() ?? {}), ...unsaved.keys()];
  const kept = names.filter((name) => name.startsWith(start) && unsaved.get(name) !== null);
  const parts = kept.map((name) => name.slice(start.length).split("/")[0] ?? "");
  return [...new Set(parts)].map(decodeURIComponent).sort();
}

export const hasUnsavedWork = () => unsaved.size > 0;

for (const type of ["storage", "pageshow", "focus"]) {
  addEventListener(type, () => events.dispatchEvent(new Event("change")));
}

export const programKey = (name: string): Key => ["program", name];

export function programs(): Programs {
  return Object.fromEntries(under(["program"]).map((name) => [name, read(programKey(name)) ?? ""]));
}

/** `stem.tbas`, or `stem-2.tbas` and so on if that is taken. */
export function freeName(stem: string): string {
  for (let count = 1; ; count++) {
    const name = `${stem}${count > 1 ? `-${count}` : ""}.tbas`;
    if (read(programKey(name)) === null) return name;
  }
}

/** Of one course, in the terms of the command line's progress.json. */
export interface CourseRecord {
  current: string;
  passed: string[];
  hints: Record<string, number>;
}

export class Progress {
  constructor(readonly title: string) {}

  static all(): Progress[] {
    return under(["course"]).map((title) => new Progress(title));
  }

  get record(): CourseRecord {
    return {
      current: read(this.key("current")) ?? "",
      passed: under(this.key("passed")),
      hints: Object.fromEntries(under(this.key("hints")).map((name) => [name, this.hints(name)])),
    };
  }

  /** No pass and no hint is ever taken away. */
  add({ current, passed = [], hints = {} }: Partial<CourseRecord>): void {
    if (current) write(this.key("current"), current);
    for (const name of passed) write(this.key("passed", name), "1");
    for (const [name, count] of Object.entries(hints)) {
      write(this.key("hints", name), String(Math.max(count, this.hints(name))));
    }
  }

  hints(lesson: string): number {
    return Number(read(this.key("hints", lesson))) || 0;
  }

  draftKey(lesson: string): Key {
    return this.key("draft", lesson);
  }

  /** Of lessons that the course may no longer have, too. */
  get drafts(): string[] {
    return under(this.key("draft"));
  }

  private key(...parts: string[]): Key {
    return ["course", this.title, ...parts];
  }
}
