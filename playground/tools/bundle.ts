/**
 * The second half of the site's build, which build.py starts: bundle.ts WORK INPUTS SITE.
 *
 * Every file under assets/ has its hash in its name, so a cache never serves a stale one.
 */

import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { type BuildOptions, build } from "esbuild";
import { zipSync } from "fflate";
import { loadPyodide } from "pyodide";

const [work = "", inputs = "", site = ""] = process.argv.slice(2);
const PYODIDE = "node_modules/pyodide";
const files = new Map<string, Uint8Array | string>();
const bundled = new Set([PYODIDE]);

function hashOf(...parts: (Uint8Array | string)[]): string {
  return parts
    .reduce((hash, part) => hash.update(part), createHash("sha256"))
    .digest("hex")
    .slice(0, 12);
}

function filesUnder(folder: string): [string, Buffer][] {
  const names = fs.readdirSync(folder, { recursive: true, encoding: "utf8" }).sort();
  return names
    .filter((name) => fs.statSync(path.join(folder, name)).isFile())
    .map((name) => [name.replaceAll(path.sep, "/"), fs.readFileSync(path.join(folder, name))]);
}

/** Returns its name in assets/, and its size. */
function addAsset(name: string, data: Uint8Array): [string, number] {
  const hashed = name.replace(/\.\w+$/, (ending) => `-${hashOf(data)}${ending}`);
  files.set(`assets/${hashed}`, data);
  return [hashed, data.length];
}

/** It takes a while, so it is done again only for what has changed. */
async function precompile(): Promise<void> {
  const script = fs.readFileSync("tools/precompile.py", "utf8");
  const others = hashOf(
    script,
    fs.readFileSync(`${work}/wheels.txt`),
    fs.readFileSync(`${PYODIDE}/package.json`),
  );
  const wanted = `${others} ${hashOf(...filesUnder(`${work}/package`).flat())}`;
  const stamp = `${work}/archives.txt`;
  const made = fs.existsSync(stamp) ? fs.readFileSync(stamp, "utf8") : "";
  if (made === wanted) return;
  fs.rmSync(stamp, { force: true });
  const pyodide = await loadPyodide();
  pyodide.mountNodeFS("/work", work);
  pyodide.runPython(script);
  pyodide.globals.get("main")(!made.startsWith(others));
  fs.writeFileSync(stamp, wanted);
}

/** Returns the names of the files that it adds. */
async function compile(
  entry: string,
  values: object,
  options: BuildOptions = {},
): Promise<string[]> {
  const { outputFiles = [], metafile } = await build({
    entryPoints: [`src/${entry}`],
    outdir: `${site}/assets`,
    entryNames: "[name]-[hash]",
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2023",
    loader: { ".woff2": "file" },
    external: ["node:*", "ws"], // which Pyodide imports only in Node
    define: Object.fromEntries(Object.entries(values).map(([key, x]) => [key, JSON.stringify(x)])),
    metafile: true,
    write: false,
    logLevel: "error",
    ...options,
  });
  for (const input of Object.keys(metafile?.inputs ?? {})) {
    const folder = input.match(/^node_modules\/(@[^/]+\/)?[^/]+/);
    if (folder) bundled.add(folder[0]);
  }
  return outputFiles.map((file) => {
    const name = path.relative(site, file.path).replaceAll(path.sep, "/");
    files.set(name, file.contents);
    return name;
  });
}

function licences(): string {
  const scripts = [...bundled].sort().map((folder) => {
    const {
      name,
      version,
      license,
      homepage = "",
    } = JSON.parse(fs.readFileSync(`${folder}/package.json`, "utf8"));
    const texts = fs.readdirSync(folder).filter((file) => /^licen[cs]e/i.test(file));
    return [
      `${name} ${version} (${license}) ${homepage}`,
      ...texts.map((file) => fs.readFileSync(`${folder}/${file}`)),
    ];
  });
  const wheels = filesUnder(`${work}/wheels`).filter(([name]) => /dist-info\/.*LICENSE/.test(name));
  return [...scripts, ...wheels].map((parts) => parts.join("\n\n")).join(`\n\n${"=".repeat(80)}\n`);
}

await precompile();
const archive = (name: string) => addAsset(name, fs.readFileSync(`${work}/${name}`));
const { info } = JSON.parse(fs.readFileSync(`${PYODIDE}/pyodide-lock.json`, "utf8"));
const course = zipSync(
  Object.fromEntries(
    filesUnder(`${inputs}/course`).map(([name, data]) => [`course/${name}`, data]),
  ),
  { mtime: "2000-01-01T00:00" },
);
const [WORKER] = await compile("workers/python.ts", {
  LOCK_FILE: JSON.stringify({ info, packages: {} }),
  FILES: {
    wasm: addAsset("pyodide.wasm", fs.readFileSync(`${PYODIDE}/pyodide.asm.wasm`)),
    stdlib: archive("stdlib.zip"),
    packages: archive("packages.zip"),
    tilebasic: archive("tilebasic.zip"),
    course: addAsset("course.zip", course),
  },
});
const CONTENT = JSON.parse(fs.readFileSync(`${inputs}/content.json`, "utf8"));
const made = await compile("main.ts", { WORKER, CONTENT });
const page = fs
  .readFileSync("src/index.html", "utf8")
  .replace("main.js", made.find((name) => name.endsWith(".js")) ?? "")
  .replace("style.css", made.find((name) => name.endsWith(".css")) ?? "")
  .replace("logo.svg", `assets/${addAsset("logo.svg", fs.readFileSync("src/logo.svg"))[0]}`);
const values = { BUILD: hashOf(page), ASSETS: [...files.keys()] };
await compile("workers/service-worker.ts", values, {
  outdir: site,
  entryNames: "[name]",
  format: "iife",
});
files.set("licenses.txt", licences()).set("index.html", page);

fs.rmSync(`${site}/assets`, { recursive: true, force: true });
fs.mkdirSync(`${site}/assets`, { recursive: true });
for (const [name, data] of files) fs.writeFileSync(`${site}/${name}`, data);
