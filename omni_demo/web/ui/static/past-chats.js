// The list of past chats, and bringing one back to the server.

import * as store from "./chat-store.js";
import { upload } from "./composer.js";
import { $ } from "./dom.js";
import * as keeping from "./keeping.js";

const TITLE_CHARACTERS = 80;

let restoring;

function titleOf({ question, heard, files }) {
  const words = question.trim() || heard.find(({ text }) => text)?.text || files.map(({ name }) => name).join(", ");
  return [...(words || "No words").replace(/\s+/g, " ")].slice(0, TITLE_CHARACTERS).join("");
}

function row({ id, key, date, exchanges }) {
  const item = $("#past-chat").content.firstElementChild.cloneNode(true);
  const title = titleOf(exchanges[0]);
  const when = new Date(date).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  item.dataset.id = id;
  item.ariaCurrent = keeping.isCurrent(id, key);
  $("strong", item).textContent = title;
  $("time", item).textContent = `${when} · ${exchanges.length} question${exchanges.length > 1 ? "s" : ""}`;
  $(".latest", item).textContent = exchanges.length > 1 ? titleOf(exchanges.at(-1)) : ""; // edits differ here
  $('[data-action="askToDeleteChat"]', item).ariaLabel = `Delete ${title}`;
  return item;
}

async function draw() {
  const chats = (await store.all().catch(keeping.storageFailed)) ?? [];
  $("#past-chats ul").replaceChildren(...chats.sort((one, other) => other.date - one.date).map(row));
  $("#past-chats .notice").textContent = keeping.problem;
}

export async function show() {
  keeping.finishOthers();
  await draw();
  $("#past-chats").onclick = ({ target, currentTarget }) => target === currentTarget && close();
  $("#past-chats").showModal();
}

export const close = () => $("#past-chats").close();

export const idOf = (button) => Number(button.closest("li").dataset.id);
export const isCurrent = (button) => button.closest("li").ariaCurrent === "true";

export function askToDelete(button) {
  for (const item of $("#past-chats ul").children) item.classList.toggle("deleting", item.contains(button));
  $('[data-action="deleteChat"]', button.closest("li")).focus();
}

export async function remove(button) {
  if (isCurrent(button)) keeping.letGo();
  await store.remove(idOf(button)).catch(keeping.storageFailed);
  await draw();
  $("#past-chats button").focus();
}

/** Resolves to whether the server has it now. */
export async function open(id) {
  const { chat, file } = (await store.saved(id).catch(keeping.storageFailed)) ?? {};
  return Boolean(file && (await upload("conversation", new File([file], titleOf(chat.exchanges[0])))));
}

/** Bring this tab's chat back if the server has lost it. Resolves to whether it did. */
export function restore() {
  return (restoring ??= keeping
    .lostId()
    .then((id) => id && open(id))
    .finally(() => (restoring = undefined)));
}
