// The page's line to its chat. Events go up to the handlers in page.py, and feed.py's news comes
// down, each piece once and in order. After a break it goes on from where it had got to.

import * as player from "./player.js";
import { Connection, carryEvents } from "./queue.js";
import { storage } from "./storage.js";

const RETRY_MS = 1000;
const PATIENCE_MS = 5000;
const HERE_MS = 2500;
const RESTING_HERE_MS = 300_000;

const handlers = {};
const place = JSON.parse(storage.omniPlace ?? "{}"); // as Place in feed.py
let trigger;
let current;
let connecting;
let layout; // the server's digest of the page that it serves
let expected = 0; // the count of the next news
let saidHereAt = 0;
let mayRest = () => false;

export let key = storage.omniChat ?? "";

export function on(type, handler) {
  (handlers[type] ??= []).push(handler);
}

export function emit(type, message) {
  for (const handler of handlers[type] ?? []) handler(message);
}

/** Fire one of LINK_EVENTS in page.py. If the link is down, it goes when that is back. */
export const send = (event, data) => trigger(event, data);

export function start(gradio, isIdle) {
  trigger = gradio.trigger;
  mayRest = isIdle;
  gradio.watch("value", () => gradio.props.value && receive(JSON.parse(gradio.props.value)));
  carryEvents({
    connection,
    key: () => key,
    onDelivery: (response) => emit("delivered", response),
    onHangUp: () => send("configure"), // any event makes Gradio listen again
  });
  document.addEventListener("visibilitychange", () => document.hidden || connection());
  addEventListener("pagehide", savePlace);
  addEventListener("pageshow", ({ persisted }) => persisted && current?.break());
  setInterval(() => current?.closed && !connecting && sayHere(), RESTING_HERE_MS);
  connection();
}

const played = () => ({ ...place, ...player.heard() });
const savePlace = () => (storage.omniPlace = JSON.stringify(played()));

function connection() {
  if (current && !current.closed) return current;
  return (connecting ??= connect().finally(() => (connecting = undefined)));
}

async function connect() {
  const opus = await player.decodesOpus;
  let greeting;
  while (!(greeting = await greet())) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  if ((layout ??= greeting.layout) !== greeting.layout) {
    location.reload(); // Gradio knows a handler by its number, which may now be another's
    return giveUp("This demo has changed. Reload to go on.");
  }
  const lost = key !== "" && key !== greeting.key;
  if (key !== greeting.key) place.serial = 0;
  storage.omniChat = key = greeting.key;
  expected = 0;
  current = new Connection(greeting.connection, () => {
    emit("closed", {});
    connecting = new Promise((resolve) => setTimeout(resolve, RETRY_MS / 4)).then(() => {
      connecting = undefined;
      return connection();
    });
  });
  for (const feed of ["follow", "draw"]) send(feed, { place: { ...place, connection: current.id, opus } });
  emit("hello", { lost });
  return current;
}

/** What it returns never resolves, so nothing connects until a reload. */
function giveUp(reason) {
  emit("closed", { reason });
  return (connecting = new Promise(() => {}));
}

async function greet() {
  const options = { method: "POST", headers: { "X-Chat": key }, signal: AbortSignal.timeout(PATIENCE_MS) };
  const response = await fetch("visit", options).catch(() => undefined);
  const answer = await response?.json().catch(() => undefined);
  if (response?.ok && answer) return answer;
  if (response?.status === 401) location.reload(); // the password has changed, and that asks for it
  emit("closed", { reason: answer?.detail });
}

function sayHere() {
  saidHereAt = Date.now();
  const { number = 0, position = 0 } = played();
  const options = { method: "POST", headers: { "X-Chat": key }, signal: AbortSignal.timeout(6 * PATIENCE_MS) };
  fetch(`visit/here?${new URLSearchParams({ number, position })}`, options).catch(() => {}); // the stream's silence tells of a break
}

function receive(news) {
  if (news.connection !== current.id || current.closed || news.count < expected) return;
  if (news.count > expected++ || news.type === "given_up") return current.break();
  if (news.serial) place.serial = news.serial;
  if (news.piece) Object.assign(place, { number: news.number, position: news.piece.end });
  savePlace(); // a phone may discard a tab with no word
  if (Date.now() - saidHereAt > HERE_MS) sayHere(); // not on a timer, which a hidden tab slows
  emit(news.type, news);
}

on("taken_over", () => {
  current.close();
  giveUp("This chat is now open in another tab. Reload to bring it back.");
});

// A browser opens only six connections to a server, for all of its tabs together.
on("ping", () => document.hidden && mayRest() && current.eventsUnderWay <= 2 && current.close());
