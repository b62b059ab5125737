import fs from "node:fs";
import path from "node:path";
import { expect } from "@playwright/test";
import { HOSTILE, native, ROOT, SITE, test } from "./learner";

test("the download is under 30 MB", () => {
  const names = fs.readdirSync(SITE, { recursive: true, encoding: "utf8" });
  const bytes = names.reduce((sum, name) => sum + fs.statSync(path.join(SITE, name)).size, 0);
  expect(bytes).toBeLessThan(30e6);
});

test("a lesson is failed, hinted at and passed, by keyboard", async ({ tab }) => {
  const { page } = tab;
  await tab.go("course/edges");
  await expect(page.locator(".figure")).toContainText("10 elements need 3 tiles");
  await tab.editor.focus();
  await page.keyboard.press("ControlOrMeta+Shift+Enter");
  await expect(tab.output).toContainText("6 of 70 cells are wrong");
  await expect(tab.output.getByRole("cell", { name: "X" })).toHaveCount(6);
  await expect(page.locator(".cm-lintRange:visible").first()).toContainText("Y");
  await page.keyboard.press("Tab");
  await expect(tab.editor).not.toBeFocused();
  await tab.button("Show a hint").press("Enter");
  await expect(page.locator(".hint")).toContainText("how many blocks does the starter launch");
  await tab.editor.focus();
  for (const key of ["ControlOrMeta+Home", "ArrowDown", "ArrowDown", "Home", "Shift+End"]) {
    await page.keyboard.press(key);
  }
  await page.keyboard.type("GRID CDIV(N, 16)");
  await page.keyboard.press("ControlOrMeta+Shift+Enter");
  await expect(tab.output).toContainText("Passed edges");
  await expect(page.getByRole("link", { name: "Passed Edges" })).toBeVisible();
  await tab.output.getByRole("link").press("Enter");
  await expect(page).toHaveURL(/positions$/);
});

test("the solution and Reset can be undone", async ({ tab }) => {
  await tab.go("course/tile");
  await tab.write("' my own attempt");
  await tab.button("Reset").click();
  await expect(tab.editor).toContainText("KERNEL");
  await tab.button("Undo").click();
  await expect(tab.editor).toHaveText("' my own attempt");
  await tab.pass("tile");
  await tab.editor.press("ControlOrMeta+z");
  await expect(tab.editor).toHaveText("' my own attempt");
});

test("lessons verify in the browser", async ({ tab }) => {
  const step = process.env.ALL_LESSONS ? 1 : 6;
  test.setTimeout(1_800_000 / step);
  const report = await tab.python(`
from tilebasic.course.folder import Course
from tilebasic.course.verifying import flaws_of
lessons = Course("/app/course").lessons[::${step}]
"".join(f"{x.name}: {[str(flaw.error) for flaw in flaws_of(x)] or 'sound'}\\n" for x in lessons)`);
  const lines = report.trim().split("\n");
  expect(lines.length).toBeGreaterThanOrEqual(49 / step);
  expect(lines.filter((line) => !line.endsWith(": sound"))).toEqual([]);
});

test("a teacher's homework has no answers in it, and its text stays text", async ({
  learner,
}, info) => {
  const [course, site] = [info.outputPath("course"), info.outputPath("site")];
  const lesson = fs
    .readFileSync(path.join(ROOT, "programs/lessons/05-edges.md"), "utf8")
    .replace("# Edges", `# ${HOSTILE}`)
    .replace("Real sizes", `${HOSTILE} ![a](http://127.0.0.1:1/a.png) [b](javascript:alert(3))`)
    .replace("10 elements", HOSTILE)
    .replace("GRID CDIV(N, 16)\n", "GRID CDIV(N, 16) ' SECRET\n");
  fs.mkdirSync(course);
  fs.writeFileSync(`${course}/course.toml`, `format = 2\ntitle = "${HOSTILE}"`);
  fs.writeFileSync(`${course}/marks.csv`, "SECRET");
  fs.writeFileSync(
    `${course}/1-half.md`,
    `${lesson}\n## Hidden\n\n\`\`\`basic\nTry("SECRET", 5)\n\`\`\`\n`,
  );
  expect(native(["playground/tools/build.py", "--course", course, "--site", site])).toContain(
    "solutions are left out",
  );

  learner.host.folder = site;
  const tab = await learner.open();
  await expect(tab.page.getByRole("heading", { name: HOSTILE })).toHaveCount(2);
  await expect(
    tab.page.locator("main img[src], main script, main a[href^=javascript]"),
  ).toHaveCount(0);
  await expect(tab.button("Show the solution")).toHaveCount(0);
  await tab.write(
    "KERNEL Halve(X(N), OUT Y(N))\nTILE X(16), Y(16)\nY(BID) = X(BID) / 2\nEND KERNEL",
  );
  await tab.button("Check").click();
  await tab.ready();
  await expect(tab.output).toContainText(`That completes ${HOSTILE}`);
  const shipped = await tab.python(
    `import pathlib\n"".join(x.read_text() for x in pathlib.Path("/app/course").iterdir())`,
  );
  const script = fs.readdirSync(`${site}/assets`).find((name) => /^main.*js$/.test(name));
  expect(shipped).toContain("## Check");
  expect(shipped + fs.readFileSync(`${site}/assets/${script}`)).not.toContain("SECRET");
});
