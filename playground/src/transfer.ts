/** Downloads and loads the learner's work, in the files that the command line reads. */

import { strFromU8, strToU8, unzipSync, zipSync } from "fflate";
import { content } from "./content";
import { button, download, fill, h } from "./dom";
import { type CourseRecord, freeName, Progress, programKey, programs, read, write } from "./store";
import { dialog } from "./widgets";

const PROGRESS_FORMAT = 1; // as in tilebasic/course/progress.py
const MOST_BYTES = 1 << 20; // of one file
const MOST_FILES = 1000;
const PROGRAM = /\.t?bas$/i;
const progress = new Progress(content.title);

function progressJson(): string {
  const courses = Object.fromEntries(Progress.all().map((each) => [each.title, each.record]));
  return `${JSON.stringify({ format: PROGRESS_FORMAT, courses }, null, 2)}\n`;
}

function archive(): Uint8Array<ArrayBuffer> {
  const files = new Map([["progress.json", progressJson()]]);
  for (const name of progress.drafts) {
    const file = content.lessons.find((lesson) => lesson.name === name)?.file ?? `${name}.tbas`;
    files.set(`lessons/${file}`, read(progress.draftKey(name)) ?? "");
  }
  for (const [name, text] of Object.entries(programs())) files.set(`programs/${name}`, text);
  const atPrompt = read(["prompt", "program"]);
  if (atPrompt) files.set("prompt.tbas", atPrompt);
  const entries = [...files].map(([name, text]) => [name, strToU8(text)]);
  return new Uint8Array(zipSync(Object.fromEntries(entries)));
}

function isRecord(value: Partial<CourseRecord> | null): boolean {
  if (typeof value !== "object" || !value) return false;
  const { current = "", passed = [], hints = {} } = value;
  return (
    typeof current === "string" &&
    Array.isArray(passed) &&
    passed.every((name) => typeof name === "string") &&
    Object.values(hints ?? [null]).every(Number.isInteger)
  );
}

function loadProgress(text: string): string {
  const { format, courses } = JSON.parse(text) ?? {};
  if (format > PROGRESS_FORMAT) throw new Error("it is from a newer TileBASIC");
  const records = Object.entries<Partial<CourseRecord>>(courses ?? [null]);
  if (format !== PROGRESS_FORMAT || !records.every(([, record]) => isRecord(record))) {
    throw new Error("it is not a progress file");
  }
  for (const [title, record] of records) new Progress(title).add(record);
  const count = records.find(([title]) => title === content.title)?.[1].passed?.length ?? 0;
  return `${count} passed ${count === 1 ? "lesson" : "lessons"} of this course`;
}

/** A file that is named for a lesson is its answer. A draft that it replaces becomes a program. */
function loadProgram(path: string, text: string): string {
  const name = path.split(/[/\\]/).at(-1) ?? path;
  const stem = name.replace(PROGRAM, "");
  const bare = stem.replace(/^\d+[-_ ]+/, "").toLowerCase();
  const isAnswer =
    /(^|\/)lessons\//.test(path) || (/^\d/.test(stem) && !/(^|\/)programs\//.test(path));
  const lesson = isAnswer ? content.lessons.find((each) => each.name === bare) : undefined;
  const key = lesson ? progress.draftKey(lesson.name) : programKey(name);
  const [old, place] = [read(key), lesson ? `lesson ${lesson.number}` : "a program"];
  let remark = "";
  if (old !== null && old !== text) {
    const kept = freeName(`${stem}-before`);
    write(programKey(kept), old);
    remark = `; the draft that it replaces is ${kept}, in the Editor`;
  }
  write(key, text);
  return place + remark;
}

/** Says what became of each file. */
function load(name: string, data: Uint8Array, isPacked = false): string[] {
  try {
    if (!isPacked && /\.zip$/i.test(name)) return loadArchive(data);
    if (!PROGRAM.test(name) && !/\.json$/i.test(name)) {
      throw new Error("it is not a .zip, .json or .tbas file");
    }
    if (data.length > MOST_BYTES) throw new Error("it is too large");
    const text = strFromU8(data)
      .replace(/^\uFEFF/, "")
      .replace(/\r\n?/g, "\n");
    return [`${name}: ${PROGRAM.test(name) ? loadProgram(name, text) : loadProgress(text)}`];
  } catch (error) {
    const reason = error instanceof SyntaxError ? "it is damaged" : (error as Error).message;
    return [`${name} was not loaded: ${reason}`];
  }
}

function loadArchive(data: Uint8Array): string[] {
  const skipped: string[] = [];
  let count = 0;
  const files = unzipSync(data, {
    filter({ name, originalSize }) {
      if (!/(\.t?bas|progress\.json)$/i.test(name) || name.startsWith("__MACOSX/")) return false;
      if (++count > MOST_FILES) throw new Error("it has too many files");
      if (originalSize > MOST_BYTES) skipped.push(`${name} was not loaded: it is too large`);
      return originalSize <= MOST_BYTES;
    },
  });
  if (!count) throw new Error("it holds no programs and no progress");
  return [...Object.entries(files).flatMap(([name, file]) => load(name, file, true)), ...skipped];
}

export function showWork(): void {
  const report = h("ul", { class: "report", role: "status" });
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  picker.onchange = async () => {
    const lines = [];
    for (const file of picker.files ?? []) {
      lines.push(...load(file.name, new Uint8Array(await file.arrayBuffer())));
    }
    fill(report, ...lines.map((line) => h("li", {}, line)));
    picker.value = "";
  };
  const code = (text: string) => h("code", {}, text);
  dialog(
    "Your work",
    h(
      "p",
      {},
      "Drafts and progress are kept in this browser. Download them to hand them in, to move to another computer, or to go on at the command line.",
    ),
    h(
      "div",
      { class: "actions" },
      button(
        "Download everything",
        "download",
        () => download("tilebasic-work.zip", archive()),
        "primary",
      ),
      button("Load files…", "upload", () => picker.click()),
      picker,
    ),
    report,
    h(
      "p",
      { class: "small" },
      "The download holds a ",
      code(".tbas"),
      " file for each answer and program, and ",
      code("progress.json"),
      ". You can load it again, or any of its files. Loading adds to your progress, and keeps any draft that it replaces.",
    ),
  );
}
