/** The page's side of the worker: one request at a time, and a new worker if one is lost. */

import { content } from "./content";
import type { Actions, FromWorker, Output, ToWorker } from "./protocol";
import { programs } from "./store";

declare const WORKER: string;

const PATIENCE_MS = 5000; // for an interrupt, which a long NumPy call does not notice
const BACKGROUND_MS = 8000;

/** Where a request's output goes, and its INPUT comes from. */
export interface Terminal {
  columns: number;
  write(outputs: Output[]): void;
  /** The line is null if `signal` aborts. */
  read(signal: AbortSignal): Promise<string | null>;
}

interface Job {
  json: string;
  terminal: Terminal | undefined;
  signal: AbortSignal;
  finish(json: string): void;
}

type Request<A extends keyof Actions> = Actions[A][0];
type Reply<A extends keyof Actions> = Promise<Actions[A][1] | null>;
export type State =
  { name: "loading"; share: number } | { name: "ready" } | { name: "failed"; reason: string };

class Python extends EventTarget {
  state: State = { name: "loading", share: 0 };
  /** Counts the workers. The prompt's variables last as long as one does. */
  generation = 0;
  private worker!: Worker;
  private waiting: Job[] = [];
  private running: Job | undefined;
  private foreground = new AbortController();

  start(): void {
    this.worker?.terminate();
    this.generation++;
    this.worker = new Worker(WORKER, { type: "module" });
    this.worker.onmessage = ({ data }) => this.receive(data);
    this.worker.onerror = (event) => this.lose(event.message || "its script did not load");
    this.become({ name: "loading", share: 0 });
  }

  /** What the learner asked for. It stops the last such request, and gives null if it is stopped. */
  run<A extends keyof Actions>(action: A, request: Request<A>, terminal: Terminal): Reply<A> {
    this.stop();
    this.foreground = new AbortController();
    return this.enqueue({ action, ...request }, this.foreground.signal, terminal);
  }

  /** For what can go undone, such as underlining. It gives null unless Python is idle. */
  async ask<A extends keyof Actions>(action: A, request: Request<A>): Reply<A> {
    if (this.state.name !== "ready" || this.running?.terminal || this.waiting.length) return null;
    return this.enqueue({ action, ...request }, AbortSignal.timeout(BACKGROUND_MS));
  }

  stop(): void {
    this.foreground.abort();
  }

  private async enqueue<T>(request: object, signal: AbortSignal, terminal?: Terminal): Promise<T> {
    if (this.state.name === "failed") this.start();
    const examples = content.examples.map(({ name, text }) => [name, text]);
    const files = { ...Object.fromEntries(examples), ...programs() };
    const json = JSON.stringify({ ...request, columns: terminal?.columns, programs: files });
    const reply = new Promise<string>((finish) => {
      const job = { json, terminal, signal, finish };
      signal.addEventListener("abort", () => {
        if (job !== this.running) finish("null");
      });
      this.waiting.push(job);
    });
    this.advance();
    return JSON.parse(await reply);
  }

  private advance(): void {
    this.waiting = this.waiting.filter((job) => !job.signal.aborted);
    if (this.running || this.state.name !== "ready") return;
    const job = this.waiting.shift();
    if (!job) return;
    const alive = URL.createObjectURL(new Blob());
    const finish = job.finish;
    job.finish = (json) => {
      URL.revokeObjectURL(alive);
      finish(json);
    };
    job.signal.addEventListener("abort", () => {
      URL.revokeObjectURL(alive);
      setTimeout(() => job === this.running && this.lose("it did not stop in time"), PATIENCE_MS);
    });
    this.running = job;
    this.post({ type: "request", json: job.json, alive });
  }

  private receive(message: FromWorker): void {
    const job = this.running;
    if (message.type === "progress") this.become({ name: "loading", share: message.share });
    else if (message.type === "ready") this.become({ name: "ready" });
    else if (message.type === "failed") this.lose(message.reason);
    else if (message.type === "output") job?.terminal?.write(message.outputs);
    else if (message.type === "reply") this.finish(message.json);
    else job?.terminal?.read(job.signal).then((text) => this.post({ type: "line", text }));
  }

  private finish(json: string): void {
    this.running?.finish(json);
    this.running = undefined;
    this.advance();
  }

  private lose(reason: string): void {
    const job = this.running;
    if (this.state.name === "ready") {
      const text = `Python was restarted: ${reason}.\nYour programs are kept, but not the prompt's variables.\n`;
      job?.terminal?.write([{ kind: "warning", text }]);
      this.start();
      this.finish("null");
      return;
    }
    this.worker.terminate();
    this.become({ name: "failed", reason });
    for (const { terminal, finish } of this.waiting.splice(0)) {
      const text = `Python could not be loaded: ${reason}\nCheck the connection, and reload the page.\n`;
      terminal?.write([{ kind: "error", text }]);
      finish("null");
    }
  }

  private become(state: State): void {
    this.state = state;
    this.advance();
    this.dispatchEvent(new Event("state"));
  }

  private post(message: ToWorker): void {
    this.worker.postMessage(message);
  }
}

export const python = new Python();
