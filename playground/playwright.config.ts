import { existsSync } from "node:fs";
import path from "node:path";
import { defineConfig } from "@playwright/test";

const folders = (process.env.PATH ?? "").split(path.delimiter);
const candidates = ["chromium", "google-chrome"].flatMap((name) =>
  folders.map((x) => path.join(x, name)),
);
const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
if (!executablePath) throw new Error("install Chromium, or give its path in CHROMIUM");

export default defineConfig({
  testDir: "tests",
  outputDir: "../build/site-tests",
  reporter: "list",
  workers: 1,
  timeout: 300_000,
  expect: { timeout: 60_000 },
  use: {
    launchOptions: { executablePath, args: ["--disable-gpu", "--disable-quic"] },
    actionTimeout: 60_000,
  },
});
