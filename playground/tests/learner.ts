/** A browser profile with the site open, and the things that a learner does with it. */

import { execFileSync } from "node:child_process";
import path from "node:path";
import {
  type Browser,
  type BrowserContext,
  test as base,
  expect,
  type Page,
} from "@playwright/test";
import { Host } from "./host";

export const ROOT = path.resolve(import.meta.dirname, "../..");
export const SITE = path.join(ROOT, "build/site");
export const TWICE =
  "KERNEL Twice(X(N), OUT Y(N))\n  TILE X(4), Y(4)\n  Y(BID) = X(BID) * 2\nEND KERNEL\n";
export const HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>";

/** Runs the Python that has the package installed. */
export function native(args: string[], env: object = {}): string {
  const options = { cwd: ROOT, encoding: "utf8", env: { ...process.env, ...env } } as const;
  return execFileSync(process.env.PYTHON ?? path.join(ROOT, ".venv/bin/python"), args, options);
}

export class Tab {
  constructor(readonly page: Page) {}

  get editor() {
    return this.page.locator(".cm-content:visible");
  }

  get output() {
    return this.page.locator(".transcript:visible");
  }

  button(name: string) {
    return this.page.getByRole("button", { name, exact: true });
  }

  async go(place: string): Promise<void> {
    await this.page.evaluate(async (hash) => {
      location.hash = hash;
      await new Promise((resolve) => setTimeout(resolve, 50));
    }, `#/${place}`);
  }

  async ready(): Promise<void> {
    await expect(this.page.locator(".status")).toHaveText(/Ready/, { timeout: 180_000 });
  }

  async write(text: string): Promise<void> {
    await this.editor.focus();
    await this.page.keyboard.press("ControlOrMeta+a");
    await this.page.keyboard.insertText(text);
  }

  async run(text: string): Promise<void> {
    await this.write(text);
    await this.page.keyboard.press("ControlOrMeta+Enter");
  }

  /** At the prompt. */
  async enter(text: string): Promise<void> {
    await this.write(text);
    await this.page.keyboard.press("Enter");
    await expect(this.output.locator(".typed").last()).toHaveText(text);
  }

  async idle(): Promise<void> {
    await expect(this.button("Stop")).toBeDisabled();
  }

  async pass(lesson: string): Promise<void> {
    await this.go(`course/${lesson}`);
    await this.button("Show the solution").click();
    await this.button("Copy to the editor").click();
    await this.button("Check").click();
    await this.ready();
    await expect(this.output).toContainText(`Passed ${lesson}`);
  }

  /** Runs Python in the page's worker, and gives the last expression's value. */
  async python(code: string): Promise<string> {
    await this.ready();
    const worker = this.page.workers().at(-1);
    return String(await worker?.evaluate(`pyodide.runPython(${JSON.stringify(code)})`));
  }
}

export class Learner {
  /** Scripts that failed, dialogs that opened, and requests to other hosts. */
  readonly faults: string[] = [];

  private constructor(
    readonly context: BrowserContext,
    readonly host: Host,
    readonly url: string,
  ) {
    context.on("weberror", (error) => this.faults.push(String(error.error())));
    context.on("dialog", (dialog) => {
      if (dialog.type() !== "beforeunload") this.faults.push(`dialog: ${dialog.message()}`);
      dialog.accept();
    });
    context.on("request", (request) => {
      if (!request.url().startsWith(url) && !/^(blob|data):/.test(request.url()))
        this.faults.push(request.url());
    });
  }

  static async at(browser: Browser, site = SITE): Promise<Learner> {
    const host = new Host(site);
    const context = await browser.newContext({ viewport: { width: 1360, height: 800 } });
    return new Learner(context, host, await host.start());
  }

  /** For what needs no Python, which is slow to start. Returns what lets it load after all. */
  holdPython(): () => void {
    let release = () => {};
    const held = new Promise<void>((resolve) => {
      release = resolve;
    });
    this.host.slow = { pattern: /\.wasm$/, held };
    return release;
  }

  async open(place = ""): Promise<Tab> {
    const page = await this.context.newPage();
    await page.goto(`${this.url}#/${place}`);
    return new Tab(page);
  }

  async leave(): Promise<void> {
    await this.context.close();
    this.host.stop();
  }
}

/** `learner` is new for each test. `tab` has Python running, and is shared. */
export const test = base.extend<{ learner: Learner; tab: Tab }, { regular: [Learner, Tab] }>({
  learner: async ({ browser }, use) => {
    const learner = await Learner.at(browser);
    await use(learner);
    await learner.leave();
    expect(learner.faults).toEqual([]);
  },
  regular: [
    async ({ browser }, use) => {
      const learner = await Learner.at(browser);
      await use([learner, await learner.open()]);
      await learner.leave();
    },
    { scope: "worker" },
  ],
  tab: async ({ regular: [learner, tab] }, use) => {
    await tab.ready();
    await tab.go("editor/hello.tbas");
    await use(tab);
    expect(learner.faults.splice(0)).toEqual([]);
  },
});
