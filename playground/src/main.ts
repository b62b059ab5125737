/** The page's frame: the header, the choice of view, the theme, and working offline. */

import "./style.css";
import { content } from "./content";
import { CourseView } from "./course";
import { button, fill, h } from "./dom";
import { HelpView } from "./help";
import { ProgramsView } from "./programs";
import { PromptView } from "./prompt";
import { python } from "./python";
import { events, hasUnsavedWork, read, write } from "./store";
import { showWork } from "./transfer";
import { address, notices, type View } from "./widgets";

python.start();

const editor = new ProgramsView();
const prompt = new PromptView();
const help = new HelpView((example) => {
  prompt.offer(example);
  location.assign(address("prompt"));
});
const course = new CourseView();
const views = new Map<string, View>(Object.entries({ course, editor, prompt, help }));
const tabs = [...views.keys()].map((name) =>
  h(
    "a",
    { href: address(name) },
    name.replace(/./, (first) => first.toUpperCase()),
  ),
);
const status = h("span", { class: "status", role: "status" });
const loading = h("progress", { class: "loading", "aria-label": "Loading Python" });
const warning = h(
  "p",
  { class: "banner alarm", role: "alert", hidden: true },
  "This browser is not saving your work: its storage is full or turned off. Download it from “Your work” before you leave.",
);
let isKeptOffline = false;

function route(): void {
  const [, name = "", code = ""] = location.hash.split("/");
  const view = name === "shared" ? editor : (views.get(name) ?? course);
  for (const [at, each] of [...views.values()].entries()) {
    each.element.hidden = each !== view;
    if (tabs[at]) tabs[at].ariaCurrent = each === view ? "page" : null;
  }
  const argument = new URLSearchParams(`=${code}`).get("") ?? ""; // which forgives a stray %
  const title = name === "shared" ? editor.openShared(argument) : view.open(argument);
  document.title = `${title} · TileBASIC`;
}

function showStatus(): void {
  const { state } = python;
  loading.hidden = state.name !== "loading";
  status.dataset.state = state.name;
  status.title = "";
  if (state.name === "failed") {
    fill(
      status,
      button("Python did not load. Retry", null, () => python.start(), "danger", state.reason),
    );
  } else if (state.name === "ready") {
    status.textContent = isKeptOffline ? "Ready, offline too" : "Ready";
  } else if (state.share < 1) {
    loading.value = state.share;
    status.textContent = `Loading Python ${5 * Math.floor(20 * state.share)}%`;
  } else {
    loading.removeAttribute("value");
    status.textContent = "Starting Python…";
  }
}

/** Once Python has loaded, so that its files come from the browser's cache and not the host. */
async function keepOffline(): Promise<void> {
  if (python.state.name !== "ready" || !("serviceWorker" in navigator)) return;
  await navigator.serviceWorker.register("service-worker.js");
  await navigator.serviceWorker.ready;
  isKeptOffline = true;
  showStatus();
}

function showTheme(): void {
  document.documentElement.style.colorScheme = read(["theme"]) ?? "";
}

/** A choice that agrees with the system's is not stored, so the page follows the system again. */
function switchTheme(): void {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (read(["theme"]) ?? system) === "dark" ? "light" : "dark";
  write(["theme"], chosen === system ? null : chosen);
}

const logo = document.querySelector<HTMLLinkElement>("link[rel=icon]")?.href;
document.head.append(h("style", {}, content.pictureStyle));
fill(
  document.body,
  h(
    "header",
    { class: "masthead" },
    h(
      "a",
      { class: "brand", href: address("course"), "aria-label": "TileBASIC" },
      h("img", { src: logo, alt: "" }),
      h("span", {}, "TileBASIC"),
    ),
    h("nav", { class: "tabs", "aria-label": "Views" }, ...tabs),
    h("span", { class: "spacer" }),
    status,
    button("Your work", "folder", showWork, "quiet tool"),
    button("Switch between light and dark", "theme", switchTheme, "quiet bare"),
    loading,
  ),
  warning,
  h("main", {}, ...[...views.values()].map((view) => view.element)),
  notices,
);

addEventListener("hashchange", route);
addEventListener("beforeunload", (event) => hasUnsavedWork() && event.preventDefault());
addEventListener("keydown", (event) => {
  const isTaken = event.defaultPrevented || document.querySelector("dialog, :popover-open");
  if (event.key === "Escape" && !isTaken) python.stop();
});
events.addEventListener("change", showTheme);
events.addEventListener("unsaved", () => warning.removeAttribute("hidden"));
python.addEventListener("state", showStatus);
python.addEventListener("state", () => keepOffline().catch(console.warn));
showTheme();
showStatus();
route();
