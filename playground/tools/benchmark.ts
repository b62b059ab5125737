/**
 * Times the check of each lesson's solution in Chromium and natively, on the same data.
 *
 * Both are CPU time, after one check to warm up.
 * The browser's is that of the page's whole process, so it includes the threads
 * that optimise WebAssembly meanwhile.
 */

import { chromium } from "@playwright/test";
import config from "../playwright.config";
import { Learner, native } from "../tests/learner";

const SETUP = (folder: string) => `
import json, math, time
from tilebasic.course.folder import Course
from tilebasic.course.grader import grade_solution
course = Course(${folder})
def check(name, count):
    start = time.process_time()
    for _ in range(count):
        grade_solution(course.find(name), 1)
    return (time.process_time() - start) / count
`;
// A quick check is repeated, since the browser's CPU clock ticks only every 10 ms.
const NATIVE = `
counts = {x.name: math.ceil(0.15 / check(x.name, 1)) for x in course.lessons}
print(json.dumps([(name, count, check(name, count)) for name, count in counts.items()]))
`;

const lessons: [string, number, number][] = JSON.parse(native(["-c", SETUP("") + NATIVE]));
const browser = await chromium.launch(config.use?.launchOptions);
const session = await browser.newBrowserCDPSession();

async function cpuSeconds(): Promise<number> {
  const { processInfo } = await session.send("SystemInfo.getProcessInfo");
  return processInfo.reduce((sum, each) => sum + (each.type === "renderer" ? each.cpuTime : 0), 0);
}

const learner = await Learner.at(browser);
const tab = await learner.open("help");
await tab.python(SETUP('"/app/course"'));
await tab.page.getByText("offline too").waitFor({ timeout: 0 });
console.log(`start: ${(await cpuSeconds()).toFixed(1)} s`);
const ratios: number[] = [];
for (const [name, count, peer] of lessons) {
  await tab.python(`check("${name}", 1)`);
  const before = await cpuSeconds();
  await tab.python(`check("${name}", ${count})`);
  const seconds = ((await cpuSeconds()) - before) / count;
  ratios.push(seconds / peer);
  console.log(`${name.padEnd(16)}${seconds.toFixed(3)} s, ${(seconds / peer).toFixed(1)} x native`);
}
ratios.sort((a, b) => a - b);
console.log(
  `median ${ratios[ratios.length >> 1]?.toFixed(1)} x, worst ${ratios.at(-1)?.toFixed(1)} x`,
);
await learner.leave();
await browser.close();
