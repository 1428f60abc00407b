// The box: its text, and the files on their way into it.

import { $, parse } from "./dom.js";
import { withFiles } from "./files.js";
import { offer } from "./keeping.js";
import { key, on } from "./link.js";
import { clearErrors, showError } from "./messages.js";
import { storage } from "./storage.js";
import * as uploads from "./uploads.js";

const HEADERS = { get "X-Chat"() { return key; } };

const attached = new Map(); // a chip's id → its file, if that went up from this page
let placeholder;
let byFinger = false;

const box = () => $("#text textarea");

export const text = () => box().value.toWellFormed();

function setText(value) {
  box().value = value;
  box().dispatchEvent(new Event("input", { bubbles: true })); // which Gradio listens for
}

export const isEmpty = () => !text().trim() && !$("#draft").children.length;

/** Not under a finger, where it would raise the keyboard. */
export const focus = () => byFinger || box().focus();

export function takeText() {
  const taken = text();
  keepUntilDelivered(taken);
  setText("");
  return taken;
}

/** A reload or a restart while the link is down would lose these words. */
export function keepUntilDelivered(words) {
  storage.omniUnsent = [storage.omniUnsent, words].filter(Boolean).join("\n");
}

function handBack(words) {
  if (words && words !== text()) setText([words, text()].filter(Boolean).join("\n"));
}

function handBackUndelivered() {
  handBack(storage.omniUnsent);
  delete storage.omniUnsent;
}

/** A preset's question appears only once its files are decoded. */
export const showWhileWaiting = (prompt) => (box().placeholder = prompt || placeholder);

/** Once nothing is uploading: whether anything was, and whether all of it has arrived. */
export async function uploaded() {
  const waited = $("#uploads").children.length > 0;
  return { waited, complete: await uploads.uploaded() };
}

export function attach(files) {
  clearErrors();
  const limit = Number($("#limits").dataset.fileBytes);
  for (const file of files) {
    if (file.size <= limit) attachOne(file);
    else showError(`${file.name} is larger than the limit of ${limit.toLocaleString("en")} bytes.`);
  }
}

async function attachOne(file) {
  const sent = await upload("attachments", file);
  if (!sent) return;
  offer(sent.getResponseHeader("X-Member"), file);
  attached.set(sent.getResponseHeader("X-Attachment"), file);
}

/** The server has lost the files in the box. Those that this page still holds go up again. */
function attachAgain() {
  const files = JSON.parse(storage.omniInBox ?? "[]").map((id) => attached.get(id));
  attached.clear();
  files.filter(Boolean).forEach(attachOne);
  if (files.includes(undefined)) showError("The server no longer has every file that was in the box. Attach the missing ones again.");
}

export function upload(route, file) {
  const url = `${route}?${new URLSearchParams({ name: file.name })}`;
  return uploads.upload(url, file, HEADERS).catch((refusal) => showError(refusal.message));
}

export function setUp() {
  Object.assign(box(), { dir: "auto", ariaLabel: "Your message" });
  placeholder = box().placeholder;
  for (const type of ["pointerdown", "keydown"]) {
    addEventListener(type, ({ pointerType }) => (byFinger = pointerType === "touch"), true);
  }
  box().addEventListener("input", () => (storage.omniDraft = box().value));
  if (storage.omniDraft) handBack(storage.omniDraft);
  handBackUndelivered();
  $("#pick-files").onchange = ({ target }) => {
    attach([...target.files]);
    target.value = ""; // so that the same file can be picked again
  };
  document.addEventListener("paste", (event) => {
    if (!event.clipboardData.files.length) return;
    attach([...event.clipboardData.files]);
    if (!event.clipboardData.types.includes("text/plain")) event.preventDefault();
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      $("#composer").classList.toggle("target", type === "dragover");
      if (type === "drop") attach([...event.dataTransfer.files]);
    });
  }
}

on("hello", ({ lost }) => {
  uploads.reconnected();
  if (!lost) return;
  handBackUndelivered();
  attachAgain();
});

on("delivered", ({ ok }) => (ok ? delete storage.omniUnsent : handBackUndelivered()));
on("hand_back", (news) => handBack(news.text));
for (const type of ["chat", "error"]) on(type, () => showWhileWaiting(""));

on("draft", ({ html, notices }) => {
  $("#draft-notices").textContent = notices.join("\n");
  const shown = new Map([...$("#draft").children].map((chip) => [chip.dataset.id, chip]));
  const drawn = [...parse(html).children];
  const chips = drawn.map((chip) => shown.get(chip.dataset.id) ?? withFiles(chip));
  $("#draft").replaceChildren(...chips);
  storage.omniInBox = JSON.stringify(chips.map((chip) => chip.dataset.id));
});
