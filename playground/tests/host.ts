/** The plainest static host: it serves a folder from a sub-path, with no headers but a type. */

import fs from "node:fs/promises";
import http from "node:http";
import type { AddressInfo } from "node:net";
import path from "node:path";

const PREFIX = "/some/where/";
const TYPES: Record<string, string> = {
  ".html": "text/html",
  ".js": "text/javascript",
  ".css": "text/css",
  ".svg": "image/svg+xml",
};

export class Host {
  /** The files that were asked for. */
  readonly requests: string[] = [];
  /** A file whose name matches is not answered until `held` settles. */
  slow = { pattern: /^$./, held: Promise.resolve() };
  isDown = false;
  private readonly server = http.createServer((request, response) =>
    this.answer(request, response),
  );

  constructor(public folder: string) {}

  async start(): Promise<string> {
    await new Promise<void>((resolve) => this.server.listen(0, "127.0.0.1", resolve));
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}${PREFIX}`;
  }

  stop(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  private async answer(
    request: http.IncomingMessage,
    response: http.ServerResponse,
  ): Promise<void> {
    const { pathname } = new URL(request.url ?? "", "http://host");
    const name = pathname.slice(PREFIX.length) || "index.html";

    this.requests.push(name);
    if (this.slow.pattern.test(name)) await this.slow.held;
    if (this.isDown) return void request.socket.destroy();
    const data = await fs.readFile(path.join(this.folder, name)).catch(() => null);
    if (!data || !pathname.startsWith(PREFIX)) return void response.writeHead(404).end();
    response.writeHead(200, {
      "content-type": TYPES[path.extname(name)] ?? "application/octet-stream",
    });
    response.end(data);
  }
}
