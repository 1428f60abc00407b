// What each button does.

import * as composer from "./composer.js";
import * as devices from "./devices.js";
import { $, buttonFor } from "./dom.js";
import { download } from "./files.js";
import * as link from "./link.js";
import * as live from "./live.js";
import * as messages from "./messages.js";
import * as pastChats from "./past-chats.js";
import * as player from "./player.js";
import "./settings.js";
import "./status.js";
import { storage } from "./storage.js";

const { on, send } = link;

let busy = false;
let submitting = false;

const numberOf = (button) => Number(button.closest("[data-number]").dataset.number);
const silence = () => player.silence(messages.latestNumber());
const stop = () => send("stop", { unheard: silence() });

/** End what is being said, because something else is asked for. */
function makeWay() {
  silence();
  messages.clearErrors();
}

function instead(event, data) {
  makeWay();
  send(event, data);
}

function fits(text) {
  const limit = Number($("#limits").dataset.characters);
  const length = [...text].length;
  if (length > limit) {
    const [has, allowed] = [length, limit].map((count) => count.toLocaleString("en"));
    messages.showError(`The message has ${has} characters: the limit is ${allowed}.`);
  }
  return length <= limit;
}

async function takeQuestion() {
  if (submitting) return null;
  submitting = true;
  await devices.finishRecording();
  const files = await composer.uploaded();
  submitting = false;
  if (!files.complete || !fits(composer.text())) return null;
  if (composer.isEmpty() && !files.waited && (busy || player.isSounding())) return null;
  makeWay();
  return composer.takeText();
}

/** Gradio calls this between Send and the handler, which does nothing if the text is null. */
export const beforeAsking = async (_, ...settings) => [await takeQuestion(), ...settings];

/** And this after a card, Retry or Undo, whose button is about to go. */
export function beforeReplacing(...settings) {
  makeWay();
  composer.focus();
  return settings;
}

function sendEdit(editor) {
  const text = $("textarea", editor).value.toWellFormed();
  if (!fits(text)) return;
  composer.keepUntilDelivered(text);
  instead("edit", { number: numberOf(editor), text });
  messages.showEditor(numberOf(editor), false);
  composer.focus();
}

async function savePreset(button) {
  if (!(await download(`preset.zip?number=${numberOf(button)}`))) return;
  messages.showNotice("Saved as a preset, with the questions that lead to it. Unzip it into the folder that --presets names.");
}

function showSettings(shown) {
  $("#app").classList.toggle("configuring", shown);
  buttonFor("settings").ariaExpanded = shown;
}

const actions = {
  send: () => send("submit"),
  stop() {
    stop();
    composer.focus();
  },
  unmute: composer.focus, // any click lets the sound start
  attach: () => $("#pick-files").click(),
  detach(button) {
    send("detach", { id: button.closest(".chip").dataset.id });
    composer.focus();
  },
  record: devices.recordVoice,
  camera: devices.openCamera,
  photo: devices.takePhoto,
  film: devices.recordClip,
  closeCamera: devices.closeCamera,
  live: live.start,
  liveCamera: live.toggleCamera,
  hangUp() {
    live.hangUp();
    stop();
  },
  edit: (button) => messages.showEditor(numberOf(button), true),
  cancelEdit: (button) => messages.showEditor(numberOf(button), false),
  sendEdit: (button) => sendEdit(button.closest(".editor")),
  clear() {
    instead("clear");
    composer.focus();
  },
  save: () => download("conversation.zip"),
  download: ({ dataset }) => download(dataset.url),
  open: () => $("#pick-conversation").click(),
  pastChats: pastChats.show,
  closePastChats: pastChats.close,
  openChat(button) {
    pastChats.close();
    if (pastChats.isCurrent(button)) return;
    makeWay();
    pastChats.open(pastChats.idOf(button));
  },
  askToDeleteChat: pastChats.askToDelete,
  deleteChat(button) {
    if (pastChats.isCurrent(button)) instead("clear");
    pastChats.remove(button);
  },
  savePreset,
  examples: () => messages.showExamples(!$("#app").classList.contains("browsing")),
  settings: () => showSettings(!$("#app").classList.contains("configuring")),
};

/** Its second half would act again, or on whatever the first has put under the pointer. */
function dropDoubleClick(event) {
  if (event.detail > 1 && event.target.closest("button")) event.stopImmediatePropagation();
}

function click({ target }) {
  player.unblock();
  if (target.closest("#stage, #dock")) showSettings(false);
  const button = target.closest("[data-action]");
  if (button) return actions[button.dataset.action](button);
  const card = target.closest(".gallery-item")?.querySelector(".card");
  if (!card) return;
  messages.showExamples(false);
  composer.showWhileWaiting(card.dataset.prompt);
}

function press(event) {
  const editor = event.target.closest(".editor");
  if (event.isComposing) return;
  if (event.key === "Enter" && editor && event.target.matches("textarea") && !event.shiftKey) {
    event.preventDefault();
    sendEdit(editor);
  }
  if (event.key !== "Escape" || $("dialog[open]")) return;
  if (editor) return messages.showEditor(numberOf(editor), false);
  if (!$("#app").classList.contains("configuring")) return stop();
  showSettings(false);
  buttonFor("settings").focus();
}

function draw() {
  const sounding = player.isSounding();
  $("#stop").hidden = !busy && !sounding;
  $("#unmute").hidden = !player.isBlocked();
  live.draw({ busy, sounding });
}

function openLinkedPreset() {
  const url = new URL(location);
  const name = url.searchParams.get("preset");
  if (name === null) return;
  url.searchParams.delete("preset"); // or a reload would run it again
  history.replaceState(null, "", url);
  instead("preset", { name });
}

/** The server loses a chat when it restarts or runs out of room, and an hour after its page has gone. */
async function resume({ lost }) {
  const wasChatting = lost && storage.omniChatting === "true";
  const restored = await pastChats.restore();
  openLinkedPreset();
  if (wasChatting && !restored) messages.showError("The server no longer has the earlier chat, and it was not brought back.");
}

export async function start(gradio) {
  const parts = ["#header", "#messages .bubble-wrap", "#errors", "#limits", "#draft", "#text textarea", "#stop"];
  while (!parts.every((part) => $(part))) await new Promise((resolve) => setTimeout(resolve, 20));
  messages.setUp();
  composer.setUp();
  devices.setUp({ attach: composer.attach, showError: messages.showError, clearError: messages.clearError });
  $("#pick-conversation").onchange = ({ target }) => {
    makeWay();
    composer.upload("conversation", target.files[0]);
    target.value = "";
  };
  addEventListener("click", dropDoubleClick, true);
  document.addEventListener("click", click, true);
  document.addEventListener("keydown", press);
  document.addEventListener("omni:sound", draw);
  on("change", draw);
  on("busy", (news) => draw((busy = news.busy)));
  on("speech", ({ number, piece }) => player.play(number, piece));
  on("silence", ({ number }) => player.silence(number));
  on("hello", resume);
  link.start(gradio, () => !busy && !player.isSounding() && !live.isOn());
  send("restore");
}
