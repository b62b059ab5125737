import { expect } from "@playwright/test";
import { HOSTILE, TWICE, test } from "./learner";

test("the first examples run", async ({ tab }) => {
  const wanted = {
    ripples: "256 x 384",
    race: "race between blocks",
    layouts: "8 threads, with 4 values each",
    banks: "8 passes",
    rows: "TRUE",
  };
  for (const [name, text] of Object.entries(wanted)) {
    await tab.go(`editor/${name}.tbas`);
    await tab.button("Run").click();
    await expect(tab.output).toContainText(text);
    await tab.idle();
    await expect(tab.output.locator(".error")).toHaveCount(0);
  }
});

test("errors are underlined where they are, as they are typed and when they happen", async ({
  tab,
}) => {
  const underlined = tab.page.locator(".cm-lintRange-error:visible");
  await tab.write('PRINT "🙂🙂"; nothing');
  await expect(underlined).toHaveText("nothing");
  await tab.run('k = 5 : DIM A(4)\nPRINT "first"\nA[k] = RND');
  await expect(tab.output).toContainText(/first\s+hello.tbas:3:1: error: Subscript out of range/);
  await expect(underlined).toHaveText("A[k]");
});

test("the editor indents, completes, formats and explains", async ({ tab }) => {
  const { keyboard } = tab.page;
  await tab.write("for i=1 to 2");
  await keyboard.type("\nx=cums");
  await expect(tab.page.getByRole("option", { name: "CUMSUM" })).toBeVisible();
  await tab.page.waitForTimeout(200); // CodeMirror ignores a key just after the list opens
  await keyboard.press("Tab");
  await keyboard.type("(ONES(3))\nnext");
  const lines = tab.editor.locator(".cm-line");
  expect(await lines.allTextContents()).toEqual(["for i=1 to 2", "  x=CUMSUM(ONES(3))", "next"]);
  await tab.button("Format").click();
  await expect(lines.first()).toHaveText("FOR i = 1 TO 2");
  await tab.editor.getByText("CUMSUM").hover();
  await expect(tab.page.locator(".hover")).toContainText("CUMSUM(");
});

test("pointing at a block of a TRACE lights its tiles", async ({ tab }) => {
  await tab.go("editor/trace.tbas");
  await tab.button("Run").click();
  const view = tab.output.locator(".views > :visible");
  await expect(view).toContainText("writes C(0, 0)");
  await tab.output.locator("label", { hasText: "2,3" }).hover();
  await expect(view).toContainText(/reads A\(2, 0 TO 2\).*reads B\(0 TO 2, 3\).*writes C\(2, 3\)/);
  const [map, lit] = [view.locator("svg").last(), view.locator("path[stroke='#ffb86c']")];
  const side = Number(await map.getAttribute("width")) / 5;
  await expect(lit).toHaveAttribute("d", `M${3 * side} ${2.5 * side - 0.5}h${side}`);
  await tab.button("Run").hover();
  await tab.output.getByRole("radio", { checked: true }).press("ArrowRight");
  await expect(view).toContainText("writes C(0, 1)");
});

test("ENTER steps with its tiles beside the line", async ({ tab }) => {
  await tab.run(`${TWICE}ENTER Twice(F32(ARANGE(8))) AT 1`);
  const view = tab.output.locator(".views > :visible");
  await expect(view.locator("mark")).toContainText("TILE");
  await tab.output.locator(".buttons").click({ position: { x: 90, y: 12 } }); // Step
  await expect(view.locator("mark")).toContainText("Y(BID)");
  await expect(view.locator("td")).toHaveText(["8", "10", "12", "14"]);
});

test("what a program prints or draws stays text", async ({ tab }) => {
  await tab.run(`PRINT "${HOSTILE}"\nPLOT "${HOSTILE}", ONES(3)\nASSERT FALSE, "${HOSTILE}"`);
  await expect(tab.output.locator(".error")).toContainText(HOSTILE);
  await expect(tab.output.locator(".text")).toHaveText(HOSTILE);
  await expect(tab.output.locator("svg")).toContainText(HOSTILE);
  await expect(tab.page.locator("main img[src], main script")).toHaveCount(0);
});

test("INPUT waits for a line, and a saved picture is shown", async ({ tab }) => {
  await tab.run('INPUT "Side"; n\nSAVEARRAY("a.png", U8(RAND(n, n) * 255))');
  await tab.page.getByRole("textbox", { name: "Input" }).fill("12");
  await tab.page.keyboard.press("Enter");
  await expect(tab.output).toContainText("Side? 12");
  await expect(tab.output.getByRole("img", { name: "a.png" })).toHaveJSProperty("naturalWidth", 12);
});

test("what needs a missing package says so", async ({ tab }) => {
  const needs = {
    "PRINT BF16(1)": "ml_dtypes",
    "EXPLAIN Add(ONES(4), ONES(4))": "llvmlite",
    'SHOW ONES(2) TO "a.png"': "pillow",
  };
  for (const [text, name] of Object.entries(needs)) {
    await tab.run(text);
    await expect(tab.output).toContainText(
      new RegExp(`a browser has no ${name}.*pip install`, "s"),
    );
  }
});

test("Stop ends any endless loop, and the prompt's variables survive", async ({ tab }) => {
  await tab.go("prompt");
  await tab.enter("kept = 42");
  await tab.idle();
  await tab.go("editor/hello.tbas");
  const spin =
    "KERNEL Spin(OUT Y(1))\nGRID 1\nWHILE Y[0] >= 0 : Y[0] = 1 - Y[0] : WEND\nEND KERNEL\nY = Spin()";
  for (const loop of ["WHILE TRUE : WEND", 'WHILE TRUE : PRINT "on" : WEND', spin, "INPUT n"]) {
    await tab.run(`PRINT "on"\n${loop}`);
    await expect(tab.output).toContainText("on");
    await tab.page.waitForTimeout(500);
    await tab.button("Stop").click();
    await expect(tab.output.locator(".remark")).toHaveText("Stopped.");
    await expect(tab.output.locator(".warning"), loop).toHaveText([], { timeout: 100 });
  }
  await tab.go("prompt");
  await tab.enter('PRINT "counting" : WHILE TRUE : kept += 0 : WEND');
  await expect(tab.output.locator(".text").last()).toHaveText("counting");
  await tab.page.keyboard.press("Escape");
  await tab.enter("kept + 1");
  await expect(tab.output).toHaveText(/counting\s+Stopped.kept \+ 1\s*43\s*$/, { timeout: 15_000 });
});

test("Stop at INPUT interrupts the program, not the event loop that wakes it", async ({ tab }) => {
  // That loop runs too briefly for a poll to land in it often, so it is slowed.
  await tab.python(`
import time
from pyodide.webloop import PyodideFuture

def set_slowly(future, result):
    del PyodideFuture.set_result
    end = time.monotonic() + 0.5
    while time.monotonic() < end: pass
    future.set_result(result)

PyodideFuture.set_result = set_slowly`);
  await tab.run("INPUT n");
  await tab.output.getByLabel("Input").waitFor();
  await tab.button("Stop").click();
  await expect(tab.output.locator(".remark")).toHaveText("Stopped.");
  await expect(tab.output.locator(".warning")).toHaveText([], { timeout: 100 });
  expect(await tab.python("'set_result' in vars(PyodideFuture)")).toBe("false");
});

test("the prompt waits for a block's end, recalls, steps and helps", async ({ tab }) => {
  const { keyboard } = tab.page;
  await tab.go("prompt");
  await keyboard.type(TWICE.replaceAll("  ", ""));
  await expect(tab.output.locator(".typed").last()).toHaveText(TWICE);
  await tab.enter("ENTER Twice(F32(ARANGE(6))) AT 1");
  await tab.button("Step").click();
  await tab.button("Step").click();
  await expect(tab.output.locator(".beside").last().locator("td")).toHaveText([
    "8",
    "10",
    ".",
    ".",
  ]);
  await tab.button("Leave").click();
  await tab.enter("HELP CDIV");
  await expect(tab.output).toContainText("Example");
  await keyboard.press("ArrowUp");
  await expect(tab.editor).toHaveText("HELP CDIV");
  await tab.enter("LEARN 4");
  await expect(tab.page).toHaveURL(/course\/grid$/);
});

test("HELP is searched, and an example is tried", async ({ tab }) => {
  await tab.go("help");
  await tab.page.getByRole("searchbox").fill("clamp");
  await tab.page.keyboard.press("Enter");
  await tab.button("Try it at the prompt").click();
  await expect(tab.editor).toBeFocused();
  await tab.page.keyboard.press("Enter");
  await expect(tab.output.locator(".text").last()).toHaveText("1  1  2  3  3");
});

test("nothing depends on addresses of 64 bits", async ({ tab }) => {
  await tab.run(`IMPORT "add.tbas"
A = F32(ARANGE(3)) : VectorAdd(A, A, A) : PRINT A
SHOW LAYOUT(3, 2 ^ 30)
PRINT SUM(ONES(900000000))`);
  await expect(tab.output).toContainText(/0 +2 +4.*2147483648.*error: .*memory/s);
});

test("TUNE draws no terminal's progress bar", async ({ tab }) => {
  const kernel = TWICE.replace("TILE X(4), Y(4)", "CHOOSE T FROM 4, 8 : TILE X(T), Y(T)");
  await tab.run(`${kernel}TUNE Twice(ONES(8))`);
  await expect(tab.output).toContainText("fastest");
  expect(await tab.output.textContent()).not.toContain("\x1b");
});

test("endless recursion is an error", async ({ tab }) => {
  await tab.run("FUNCTION F(n)\nRETURN F(n + 1) + 1\nEND FUNCTION\nPRINT F(0)");
  await expect(tab.output.locator(".error")).toContainText(/deep/);
  expect(await tab.python("import gc; gc.collect(); 1")).toBe("1");
});

test("a worker that cannot be interrupted is replaced, and the prompt's program is kept", async ({
  tab,
}) => {
  await tab.go("prompt");
  await tab.enter("FUNCTION Kept() : RETURN 7 : END FUNCTION");
  await tab.idle();
  await tab.enter("A = F64(ONES(4000, 4000)) : B = A @ A @ A");
  await tab.page.waitForTimeout(2000);
  await tab.button("Stop").click();
  await expect(tab.output).toContainText("Python was restarted");
  await tab.enter("Kept()");
  await expect(tab.output.locator(".text").last()).toHaveText("7");
});
