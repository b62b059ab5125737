import fs from "node:fs";
import { expect } from "@playwright/test";
import { strFromU8, strToU8, unzipSync, zipSync } from "fflate";
import { HOSTILE, native, SITE, type Tab, test } from "./learner";

const TITLE = "Tile programming in TileBASIC";
const passes = (tab: Tab) => tab.page.getByRole("link", { name: /^Passed/ });

async function load(tab: Tab, files: Record<string, string | Uint8Array>): Promise<void> {
  await tab.button("Your work").click();
  const chosen = Object.entries(files).map(([name, data]) => ({
    name,
    mimeType: "",
    buffer: Buffer.from(data),
  }));
  await tab.page.locator("input[type=file]").setInputFiles(chosen);
}

test("a lesson is read while Python loads, and work survives a new build and going offline", async ({
  learner,
}, info) => {
  const release = learner.holdPython();
  const tab = await learner.open("course/tile");
  await expect(tab.page.getByRole("heading", { name: "One tile" })).toBeVisible();
  await expect(tab.page.locator(".status")).toHaveText(/Loading Python [1-9]\d%/);
  release();
  await tab.pass("tile");
  await tab.go("course/grid");
  await tab.write("' half done");
  await expect(tab.page.locator(".status")).toHaveText("Ready, offline too");

  const [course, site] = [info.outputPath("course"), info.outputPath("site")];
  fs.mkdirSync(course);
  for (const [old, name] of [["course.toml"], ["03-tile.md"], ["04-grid.md", "01-grid.md"]]) {
    fs.copyFileSync(`${SITE}/../../programs/lessons/${old}`, `${course}/${name ?? old}`);
  }
  native(["playground/tools/build.py", "--course", course, "--site", site]);
  learner.host.folder = site;
  learner.host.requests.length = 0;
  await tab.page.reload();
  await expect(tab.page.getByText("Lesson 1 of 2")).toBeVisible();
  await expect(tab.editor).toHaveText("' half done");
  await expect(passes(tab)).toHaveText(["One tile"]);
  await tab.ready();
  const isInstalled = async () => {
    const { installing, waiting } = await navigator.serviceWorker.ready;
    return (await caches.keys()).length === 2 && !installing && !waiting;
  };
  await expect.poll(() => tab.page.evaluate(isInstalled)).toBe(true);
  expect(learner.host.requests.filter((name) => /wasm|packages/.test(name))).toEqual([]);

  await tab.page.close();
  learner.host.isDown = true;
  const offline = await learner.open();
  await expect(offline.page.getByText("Lesson 1 of 2")).toBeVisible();
  await offline.pass("grid");
});

test("two tabs lose none of each other's work", async ({ learner }) => {
  learner.holdPython();
  const [one, two] = [await learner.open("course/tile"), await learner.open("course/tile")];
  await one.write("' from one");
  await expect(two.editor).toHaveText("' from one");
  await two.editor.press("ControlOrMeta+End");
  await two.page.keyboard.type(" and two");
  await expect(one.editor).toHaveText("' from one and two");
  await two.go("course/grid");
  await two.write("' only two");
  await two.button("Show a hint").click();
  await one.button("Show a hint").click();
  await one.page.reload();
  await expect(one.editor).toHaveText("' from one and two");
  await expect(one.page.locator(".hint")).toHaveCount(1);
  await one.go("course/grid");
  await expect(one.editor).toHaveText("' only two");
  await expect(one.page.locator(".hint")).toHaveCount(1);
});

test("a link carries a program, and neither runs it nor replaces a draft", async ({
  learner,
  tab: sender,
}) => {
  const program = `PRINT "é🙂 ${HOSTILE}"`;
  await sender.write(program);
  await sender.button("Share").click();
  const [, link = ""] = (
    await sender.page.getByRole("textbox", { name: "Link" }).inputValue()
  ).split("#/");
  await sender.page.keyboard.press("Escape");
  await sender.go(link);
  await sender.page.waitForTimeout(1000);
  await expect(sender.output).toBeEmpty();

  learner.holdPython();
  const tab = await learner.open("editor/hello.tbas");
  await tab.write("' mine");
  await tab.go(link);
  await expect(tab.editor).toHaveText(program);
  for (const name of ["shared", "shared-2"]) {
    await tab.go(link);
    await tab.write(`' ${name}`);
    await expect(tab.page).toHaveURL(new RegExp(`editor/${name}.tbas$`));
  }
  await tab.go("editor/shared.tbas");
  await expect(tab.editor).toHaveText("' shared");
  await tab.go("editor/hello.tbas");
  await tab.go(link.slice(0, -9));
  await expect(tab.page.getByText("The link is damaged")).toBeVisible();
  await expect(tab.editor).toHaveText("' mine");
});

test("work goes to the command line and comes back", async ({ learner }, info) => {
  learner.holdPython();
  const state = { TILEBASIC_STATE: info.outputPath() };
  const learn = (...args: string[]) => native(["-m", "tilebasic", "learn", ...args], state);
  const tab = await learner.open("course/edges");
  await tab.button("Show a hint").click();
  await tab.button("Show the solution").click();
  await tab.button("Copy to the editor").click();
  await tab.button("Your work").click();
  const [download] = await Promise.all([
    tab.page.waitForEvent("download"),
    tab.button("Download everything").click(),
  ]);
  await tab.button("Close").click();
  const archive = fs.readFileSync(await download.path());
  const files = unzipSync(archive);
  const answer = strFromU8(files["lessons/05-edges.tbas"] ?? new Uint8Array());
  fs.writeFileSync(info.outputPath("progress.json"), files["progress.json"] ?? "");
  fs.writeFileSync(info.outputPath("answer.tbas"), answer);
  expect(learn("hint", "edges")).toContain("Hint 2 of 2");
  expect(learn("check", "edges", info.outputPath("answer.tbas"))).toContain("Passed edges");

  await tab.write("' newer");
  await load(tab, {
    "work.zip": archive,
    "progress.json": fs.readFileSync(info.outputPath("progress.json")),
  });
  await expect(tab.page.locator(".report")).toContainText("1 passed lesson");
  await tab.button("Close").click();
  await expect(passes(tab)).toHaveText(["Edges"]);
  await expect(tab.page.locator(".hint")).toHaveCount(2);
  await expect(tab.editor).toContainText("CDIV");
  await tab.go("editor/05-edges-before.tbas");
  await expect(tab.editor).toHaveText("' newer");
});

test("a file that cannot be loaded says why, and changes nothing", async ({ learner }) => {
  learner.holdPython();
  const tab = await learner.open();
  const courses = { [TITLE]: { passed: ["tile"] }, other: { passed: 3 } };
  await load(tab, {
    "a.json": "{",
    "b.json": JSON.stringify({ format: 2, courses }),
    "c.json": JSON.stringify({ format: 1, courses }),
    "d.zip": "not one",
    "e.zip": zipSync({ "big.tbas": strToU8("'".repeat(2 << 20)) }),
    "f.png": "",
  });
  const reasons = [
    /damaged/,
    /newer/,
    /not a progress file/,
    /not loaded/,
    /too large/,
    /not a \.zip/,
  ];
  await expect(tab.page.locator(".report li")).toHaveText(reasons);
  await tab.button("Close").click();
  await expect(passes(tab)).toHaveCount(0);
});

test("what format 1 stored still opens", async ({ learner }) => {
  learner.holdPython();
  const tab = await learner.open();
  const course = "tilebasic/1/course/Tile%20programming%20in%20TileBASIC";
  const stored = {
    [`${course}/current`]: "grid",
    [`${course}/passed/tile`]: "1",
    [`${course}/hints/grid`]: "1",
    [`${course}/draft/grid`]: "' a draft",
    "tilebasic/1/program/my%20own.tbas": "' a program",
    "tilebasic/1/prompt/history": '["PRINT 1"]',
  };
  await tab.page.evaluate((items) => void Object.assign(localStorage, items), stored);
  await tab.page.goto(learner.url);
  await expect(tab.editor).toHaveText("' a draft");
  await expect(passes(tab)).toHaveText(["One tile"]);
  await expect(tab.page.locator(".hint")).toHaveCount(1);
  await tab.go("editor/my own.tbas");
  await expect(tab.editor).toHaveText("' a program");
  await tab.go("shared/1.Cwjy9AtRMDEEAA");
  await expect(tab.editor).toHaveText("PRINT 41");
  await tab.go("prompt");
  await tab.page.keyboard.press("ArrowUp");
  await expect(tab.editor).toHaveText("PRINT 1");
});

test("a program is made, renamed, deleted and brought back", async ({ learner }) => {
  learner.holdPython();
  const tab = await learner.open("editor");
  await tab.button("New program").click();
  await tab.page.keyboard.type("' new");
  await tab.button("Rename").click();
  await tab.page.keyboard.type("mine\n");
  await expect(tab.page).toHaveURL(/mine.tbas$/);
  await tab.button("Delete").click();
  await tab.button("Undo").click();
  await tab.page.getByRole("link", { name: "mine.tbas" }).click();
  await expect(tab.editor).toHaveText("' new");
  await expect(tab.page.getByRole("link", { name: "program.tbas" })).toHaveCount(0);
});

test("full storage is reported, and the draft stays for the visit", async ({ learner }) => {
  learner.holdPython();
  const tab = await learner.open("course/tile");
  await tab.page.evaluate(() => {
    for (let size = 1 << 23; size > 0; size >>= 1) {
      try {
        localStorage.setItem(`filler ${size}`, "x".repeat(size));
      } catch {} // and half as much is tried
    }
  });
  await tab.write("' nowhere to go");
  await expect(tab.page.getByRole("alert")).toContainText("not saving your work");
  await tab.go("course/grid");
  await tab.go("course/tile");
  await expect(tab.editor).toHaveText("' nowhere to go");
});

test("a failed download says so, and can be tried again", async ({ learner }) => {
  const release = learner.holdPython();
  const tab = await learner.open("editor");
  await tab.button("Run").click();
  learner.host.isDown = true;
  release();
  await expect(tab.output).toContainText("Python could not be loaded");
  learner.host.isDown = false;
  learner.holdPython();
  await tab.button("Python did not load. Retry").click();
  await expect(tab.page.locator(".status")).toHaveText(/Loading Python/);
});

test("every view fits a phone, and the theme is kept", async ({ learner }) => {
  learner.holdPython();
  const tab = await learner.open();
  await tab.page.setViewportSize({ width: 360, height: 640 });
  for (const place of [
    "editor",
    "prompt",
    "help",
    "help/MMA",
    "course/holders",
    "course/roofline",
  ]) {
    await tab.go(place);
    expect(await tab.page.evaluate(() => document.documentElement.scrollWidth), place).toBe(360);
  }
  await tab.button("Lessons").click();
  await tab.page.getByRole("link", { name: "Edges" }).click();
  await expect(tab.page.getByRole("navigation", { name: "Lessons" })).toBeHidden();
  await tab.button("Switch between light and dark").click();
  await tab.page.reload();
  await expect(tab.page.locator("body")).toHaveCSS("background-color", "rgb(21, 24, 30)");
});
