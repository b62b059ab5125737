/** A link that carries a program: `#/shared/1.` and then its text, deflated, in base64url. */

import { deflateSync, Inflate, strFromU8, strToU8 } from "fflate";
import { button, h } from "./dom";
import { address, dialog } from "./widgets";

const FORMAT = "1.";
const MOST_BYTES = 1 << 20;
const CHUNK = 1024; // which inflates to about a megabyte at most

function encode(text: string): string {
  const bytes = Array.from(deflateSync(strToU8(text)), (byte) => String.fromCharCode(byte));
  return FORMAT + btoa(bytes.join("")).replaceAll("+", "-").replaceAll("/", "_").replace(/=+$/, "");
}

/** Null if the link is damaged. */
export function decode(code: string): string | null {
  if (!code.startsWith(FORMAT)) return null;
  try {
    const binary = atob(code.slice(FORMAT.length).replaceAll("-", "+").replaceAll("_", "/"));
    const bytes = Uint8Array.from(binary, (character) => character.charCodeAt(0));
    const text = new Uint8Array(MOST_BYTES);
    let length = 0;
    const inflater = new Inflate((chunk) => {
      text.set(chunk, length); // which throws if it is too long
      length += chunk.length;
    });
    for (let at = 0; at < bytes.length; at += CHUNK) {
      inflater.push(bytes.subarray(at, at + CHUNK), at + CHUNK >= bytes.length);
    }
    return strFromU8(text.subarray(0, length));
  } catch {
    return null;
  }
}

export function showLink(text: string): void {
  const url = new URL(address("shared", encode(text)), location.href).href;
  const field = h("input", { value: url, readonly: true, "aria-label": "Link" });
  const outcome = h("p", { class: "small", role: "status" });
  const copy = async () => {
    field.select();
    try {
      await navigator.clipboard.writeText(url);
      outcome.textContent = "Copied.";
    } catch {
      outcome.textContent = "The link is selected. Copy it with the keyboard.";
    }
  };
  dialog(
    "Share this program",
    h(
      "p",
      {},
      "The link holds the whole program, and nothing is uploaded. Opening it neither runs the program nor replaces a draft.",
    ),
    h("div", { class: "actions" }, field, button("Copy", null, copy, "primary")),
    outcome,
  );
  field.select();
}
