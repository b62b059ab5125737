/**
 * Runs the package in Pyodide, off the page's thread.
 *
 * A static host sends no headers that would allow shared memory, and a busy worker gets no messages.
 * So Stop uses a blob: Python polls for signals, the poll now and then fetches the blob, and a fetch
 * that fails because the page has revoked it becomes a KeyboardInterrupt.
 */

import { unzipSync } from "fflate";
import { loadPyodide, type PyodideAPI } from "pyodide";
import type { PyCallable } from "pyodide/ffi";
// @ts-expect-error: it has no types
import createPyodideModule from "pyodide/pyodide.asm.mjs";
import { type FromWorker, MOST_TEXT, type Output, type ToWorker } from "../protocol";

/** Each file's name, beside this one, and its size. */
declare const FILES: Record<
  "wasm" | "stdlib" | "packages" | "tilebasic" | "course",
  [string, number]
>;
declare const LOCK_FILE: string;

const POLL_MS = 60;
const REPEAT_MS = 1000;
const SIGINT = 2;
const START = `
import os, sys
from pyodide.ffi import can_run_sync, run_sync

os.environ.update(TILEBASIC_CACHE="/app/cache", TILEBASIC_STATE="/app/state", TERM="dumb")
sys.path.insert(0, "/app/packages")
sys.dont_write_bytecode = True
from tilebasic.browser.server import Server
from tilebasic.errors import TileBasicError

def read():
    if not can_run_sync():
        raise TileBasicError("this browser cannot wait for input", hint="a newer one can; or assign the value, or SAVE first")
    line = run_sync(wait_for_line())
    is_stopping = not isinstance(line, str)
    resume_polling(is_stopping)
    return None if is_stopping else line

Server("/app/course", send, read).handle
`;

let outputs: Output[] = [];
let alive: string | null = null;
let nextPoll = 0;
let giveLine: (line: string | null) => void = () => {};

function post(message: FromWorker): void {
  if (outputs.length) postMessage({ type: "output", outputs } satisfies FromWorker);
  outputs = [];
  if (message.type !== "output") postMessage(message);
}

/** Output is sent at each poll, so that a loop that prints cannot flood the page. */
function send(kind: Output["kind"], text: string): void {
  const last = outputs.at(-1);
  if (kind === "text" && last?.kind === kind) {
    last.text += text;
    if (last.text.length > 4 * MOST_TEXT) last.text = last.text.slice(-2 * MOST_TEXT);
  } else {
    outputs.push({ kind, text });
  }
}

function isRevoked(address: string): boolean {
  try {
    const request = new XMLHttpRequest();
    request.open("GET", address, false);
    request.send();
    return request.status !== 200;
  } catch {
    return true;
  }
}

/** It says so again now and then, since Python ignores an interrupt that lands in a finaliser. */
function isStopped(): boolean {
  if (!alive || performance.now() < nextPoll) return false;
  post({ type: "output", outputs });
  const mustStop = isRevoked(alive);
  nextPoll = performance.now() + (mustStop ? REPEAT_MS : POLL_MS);
  return mustStop;
}

/** Python reads this very often, and the clock is slow to read. */
let reads = 0;
const signals = {
  get 0() {
    return ++reads % 16 === 0 && isStopped() ? SIGINT : 0;
  },
  set 0(_) {},
};

/**
 * Python's event loop wakes the request that waits, and never would if it were interrupted itself.
 * So there are no polls until the request runs again. Stop gives it a null line instead.
 */
function waitForLine(): Promise<string | null> {
  nextPoll = Number.POSITIVE_INFINITY;
  post({ type: "read" });
  return new Promise((resolve) => {
    giveLine = resolve;
  });
}

/** After a null line the request is stopping already, and needs time to tidy up. */
function resumePolling(isStopping: boolean): void {
  nextPoll = performance.now() + (isStopping ? REPEAT_MS : POLL_MS);
}

const total = Object.values(FILES).reduce((sum, [, size]) => sum + size, 0);
let loaded = 0;

async function fetchCounting([name]: [string, number], type = ""): Promise<Blob> {
  const response = await fetch(name);
  if (!response.ok || !response.body) throw new Error(`${name} gave status ${response.status}`);
  const counter = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      loaded += chunk.length;
      post({ type: "progress", share: loaded / total });
      controller.enqueue(chunk);
    },
  });
  return new Blob([await new Response(response.body.pipeThrough(counter)).blob()], { type });
}

function unpack(pyodide: PyodideAPI, archive: ArrayBuffer): void {
  for (const [name, data] of Object.entries(unzipSync(new Uint8Array(archive)))) {
    const path = `/app/${name}`;
    pyodide.FS.mkdirTree(path.slice(0, path.lastIndexOf("/")));
    pyodide.FS.writeFile(path, data, { canOwn: true });
  }
}

async function start(): Promise<PyCallable> {
  const [wasm, stdlib, ...archives] = await Promise.all([
    fetchCounting(FILES.wasm, "application/wasm"),
    ...[FILES.stdlib, FILES.packages, FILES.tilebasic, FILES.course].map((file) =>
      fetchCounting(file),
    ),
  ]);
  // Pyodide takes no address for its WebAssembly, so its own two fetches get what is here already.
  self.fetch = async (url) => new Response(String(url).endsWith(".wasm") ? wasm : stdlib);
  const indexURL = new URL(".", location.href).href;
  const pyodide = await loadPyodide({ indexURL, createPyodideModule, lockFileContents: LOCK_FILE });
  for (const archive of archives) unpack(pyodide, await archive.arrayBuffer());
  pyodide.globals.set("send", send);
  pyodide.globals.set("wait_for_line", waitForLine);
  pyodide.globals.set("resume_polling", resumePolling);
  const handle = pyodide.runPython(START);
  pyodide.setInterruptBuffer(signals as unknown as Int32Array);
  Object.assign(self, { pyodide }); // for the browser's console, and the tests
  return handle;
}

async function answer(handle: PyCallable, json: string): Promise<string> {
  try {
    return "Suspending" in WebAssembly ? await handle.callPromising(json) : handle(json);
  } catch (error) {
    if ((error as { type?: string }).type === "KeyboardInterrupt") return "null";
    throw error;
  } finally {
    alive = null;
  }
}

function fail(error: unknown): void {
  post({ type: "failed", reason: String(error).trim().split("\n").at(-1) ?? "" });
}

self.onunhandledrejection = (event) => fail(event.reason);

start().then((handle) => {
  self.onmessage = ({ data }: MessageEvent<ToWorker>) => {
    if (data.type === "line") return giveLine(data.text);
    alive = data.alive;
    nextPoll = performance.now() + POLL_MS;
    answer(handle, data.json).then((json) => post({ type: "reply", json }), fail);
  };
  post({ type: "ready" });
}, fail);
