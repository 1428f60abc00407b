// Past chats in the browser's IndexedDB. A chat's `exchanges` are those of a saved conversation.
// Its files are stored under their members' names, which are hashes, so chats share them.

import { zip } from "./zip.js";

let database;

const resultOf = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

async function connect() {
  const request = indexedDB.open(`omni-demo ${new URL(".", document.baseURI).pathname}`, 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("chats", { keyPath: "id", autoIncrement: true });
    request.result.createObjectStore("files");
  };
  const opened = await resultOf(request);
  opened.onclose = () => (database = undefined); // as when the visitor clears the site's data
  return opened;
}

/** Run `work(chats, files)` as one transaction, which no other tab can come into. */
async function transact(mode, work) {
  const transaction = (await (database ??= connect())).transaction(["chats", "files"], mode);
  const committed = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
  try {
    return (await Promise.all([work(transaction.objectStore("chats"), transaction.objectStore("files")), committed]))[0];
  } catch (error) {
    throw transaction.error ?? error; // the cause, of which its other requests know nothing
  }
}

const membersOf = ({ exchanges }) =>
  exchanges.flatMap(({ files, speech }) => [...files.map((file) => file.member), speech]).filter(Boolean);

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const questionOf = (exchange) => [exchange?.question, exchange?.files];

/** Whether `next` can take the place of `chat`, with nothing lost but an answer that was retried. */
function carriesOn(chat, next) {
  return chat.exchanges.every((exchange, place) => {
    const sameQuestion = same(questionOf(exchange), questionOf(next.exchanges[place]));
    const isLast = place === chat.exchanges.length - 1;
    if (isLast && chat.key === next.key) return sameQuestion || (chat.running && !exchange.answer);
    return sameQuestion && exchange.answer === next.exchanges[place].answer;
  });
}

/** Store `next`, a later state of the chat `id`: in its place, or else beside it. Returns its id. */
export function keep(id, next) {
  return transact("readwrite", async (chats, files) => {
    const before = id && (await resultOf(chats.get(id)));
    const outgrown = before && carriesOn(before, next);
    if (!next.exchanges.length) return void (outgrown && chats.delete(id));
    const stored = next.running ? [] : await resultOf(chats.getAll());
    const twin = [before, ...stored].find((chat) => same(chat?.exchanges, next.exchanges)); // as one just opened
    const place = twin?.id ?? (outgrown && id);
    const kept = await resultOf(chats.put({ ...next, date: twin?.date ?? Date.now(), ...(place && { id: place }) }));
    if (outgrown && kept !== id) chats.delete(id);
    if (outgrown && !next.running) await dropUnused(chats, files);
    return kept;
  });
}

/** Change a chat that was read earlier, unless another tab has changed or deleted it since. */
export function amend(chat, changes) {
  return transact("readwrite", async (chats) => {
    if (same(await resultOf(chats.get(chat.id)), chat)) chats.put({ ...chat, ...changes });
  });
}

async function dropUnused(chats, files) {
  const used = new Set((await resultOf(chats.getAll())).flatMap(membersOf));
  for (const member of await resultOf(files.getAllKeys())) if (!used.has(member)) files.delete(member);
}

export const all = () => transact("readonly", (chats) => resultOf(chats.getAll()));

export function remove(id) {
  return transact("readwrite", (chats, files) => {
    chats.delete(id);
    return dropUnused(chats, files);
  });
}

/** The members of `chats` that have no file here yet. */
export async function missingFrom(chats) {
  const stored = new Set(await transact("readonly", (_, files) => resultOf(files.getAllKeys())));
  return [...new Set(chats.flatMap(membersOf))].filter((member) => !stored.has(member));
}

export function keepFile(member, blob) {
  return transact("readwrite", (chats, files) => {
    files.put(blob, member);
    return dropUnused(chats, files); // its chat may have been deleted while it came
  });
}

/** The chat, and its `file` as a saved conversation, whose notices name whatever never got here. */
export async function saved(id) {
  const members = new Map();
  const chat = await transact("readonly", async (chats, files) => {
    const found = await resultOf(chats.get(id));
    for (const member of found ? membersOf(found) : []) {
      const blob = await resultOf(files.get(member));
      if (blob) members.set(member, blob);
    }
    return found;
  });
  if (!chat) return;
  const exchanges = chat.exchanges.map((exchange) => {
    const lost = exchange.files.filter(({ member }) => !members.has(member)).map(({ name }) => name);
    if (exchange.speech && !members.has(exchange.speech)) lost.push("The speech");
    return {
      ...exchange,
      files: exchange.files.filter(({ member }) => members.has(member)),
      speech: members.has(exchange.speech) ? exchange.speech : null,
      notices: [...exchange.notices, ...lost.map((name) => `${name} could not be kept in this browser.`)],
    };
  });
  members.set("conversation.json", new Blob([JSON.stringify({ format: 1, exchanges })]));
  return { chat, file: await zip(members) };
}
