// Copies the chat into this browser's storage as it changes. versions.py is the other end.

import * as store from "./chat-store.js";
import { pause } from "./dom.js";
import { fetchFile } from "./files.js";
import { emit, key, on } from "./link.js";
import { storage } from "./storage.js";

const WHILE_ANSWERING_MS = 2000;
const PATIENCE_MS = 20_000;

// This tab's chat: its `id` in the store, and the `version` that was copied last, under which `key`.
const place = JSON.parse(storage.omniKept ?? "{}");
const uploaded = new Map(); // a member → its file, if that went up from this page
const downloads = new Map(); // a member → [its address, its chat's key]
let known = []; // the exchanges of that version
let released = 0;
let timer;

export let problem = "";

/** Another tab may have opened this tab's chat and gone on with it, under its own key. */
export const isCurrent = (id, chat) => id === place.id && chat === key;

function update(changes) {
  storage.omniKept = JSON.stringify(Object.assign(place, changes));
}

/** For `catch`. The chat goes on without being kept, and the visitor is told once. */
export function storageFailed(error) {
  const cause = error?.name === "QuotaExceededError" ? "its storage is full. Delete some past chats" : "it denies this page storage";
  const text = `This browser cannot keep all of this chat: ${cause}. “Save the conversation” keeps it as a file.`;
  if (text !== problem) emit("notice", { text: (problem = text) });
}

/** One run at a time. Calls that come during a run share the next. */
function inTurn(work) {
  let [last, next] = [Promise.resolve(), undefined];
  function run() {
    next = undefined;
    return work();
  }
  return () => (next ??= last = last.then(run, run));
}

/** The response, or nothing if the link is down. */
function request(method, chat, query) {
  const options = { method, headers: { "X-Chat": chat }, signal: AbortSignal.timeout(PATIENCE_MS) };
  return fetch(`versions?${new URLSearchParams(query)}`, options).catch(() => undefined);
}

/** None if the server no longer has that chat, and nothing if it cannot be reached. */
async function versionsOf(chat, since, known) {
  const response = await request("GET", chat, { since, known });
  if (response?.status === 404) return [];
  const found = response?.ok ? await response.json().catch(() => undefined) : undefined;
  for (const [member, url] of Object.entries(found?.urls ?? {})) downloads.set(member, [url, chat]);
  return found?.versions;
}

/** A file that went up from here need not come down again. */
export const offer = (member, file) => uploaded.set(member, file);

const copyFiles = inTurn(async () => {
  const copiedThrough = { ...place };
  const missing = await store.missingFrom(await store.all().catch(() => [])).catch(() => []);
  for (const member of missing.filter((member) => downloads.has(member))) {
    // If it cannot be had, opening its chat will say so.
    const blob = uploaded.get(member) ?? (await fetchFile(...downloads.get(member)).catch(() => undefined));
    if (blob) await store.keepFile(member, blob).catch(storageFailed);
    uploaded.delete(member);
    downloads.delete(member);
  }
  if (copiedThrough.key !== key || copiedThrough.version <= released) return;
  if (await request("DELETE", key, { before: copiedThrough.version })) released = copiedThrough.version;
});

/** Resolves, once the words are stored, to whether the server was reached. The files follow. */
const copy = inTurn(async () => {
  clearTimeout(timer);
  const chat = key;
  if (place.key !== chat) {
    update({ key: chat, version: 0, deleted: undefined });
    [known, released] = [[], 0];
  }
  const settled = known.slice(0, -2); // the last may be running, and Stop may yet mark the one before
  const versions = await versionsOf(chat, place.version, settled.length);
  for (const { number, anotherChat, running, exchanges } of versions ?? []) {
    const isNext = number !== place.version;
    known = isNext ? exchanges : [...settled, ...exchanges];
    let id = isNext && anotherChat ? undefined : place.id;
    if (number !== place.deleted && (known.length || (id && number > 0))) {
      id = await store.keep(id, { key: chat, version: number, running, exchanges: known }).catch(storageFailed);
    }
    update({ id, version: number });
  }
  if (!versions || versions.at(-1)?.running) timer = setTimeout(copy, WHILE_ANSWERING_MS);
  copyFiles();
  return Boolean(versions);
});

/** The id of this tab's chat, if the server has lost it. */
export async function lostId() {
  while (!(await copy())) await pause(WHILE_ANSWERING_MS);
  return place.version === 0 && !known.length ? place.id : undefined;
}

/** The visitor has deleted this tab's chat, so it is not to be copied again. */
export const letGo = () => update({ id: undefined, deleted: place.version });

/** A tab that was closed too soon left its chat unfinished here. The server may still have the rest. */
export const finishOthers = inTurn(async () => {
  let anyRunning = false;
  for (const chat of await store.all().catch(() => [])) {
    if (!chat.key || chat.key === key || !(chat.running || (await store.missingFrom([chat])).length)) continue;
    const versions = await versionsOf(chat.key, chat.version, 0);
    if (!versions) return;
    const { running, exchanges } = versions.find(({ number }) => number === chat.version) ?? {};
    await store.amend(chat, exchanges?.length ? { running, exchanges } : { key: undefined }).catch(storageFailed);
    anyRunning ||= running;
  }
  if (anyRunning) setTimeout(finishOthers, WHILE_ANSWERING_MS);
  copyFiles();
});

on("chat", copy);
on("hello", finishOthers);
