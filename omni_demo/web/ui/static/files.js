// A chat's files are served only to a request that bears its key, which no `src` can do. So the
// templates name them in `data-src` and `data-poster`, and each is fetched when it comes into view.

import { element, pause } from "./dom.js";
import { emit, key, on } from "./link.js";
import { isSounding, secondsAhead } from "./player.js";

const REMEMBERED = 32;
const SAFE_SECONDS = 3; // with so much speech in hand, a download may share the link
const SPEECH_OVER_MS = 500;

const recent = new Map(); // address → its blob, to come
const addresses = new Map(); // a blob's address → the element that shows it
let busy = false;
let spokeAt = 0;
let breaks = 0;

on("busy", (news) => (busy = news.busy));
on("speech", () => (spokeAt = Date.now()));
on("closed", () => breaks++);

const speechNeedsLink = () =>
  isSounding() && secondsAhead() < SAFE_SECONDS && (busy || Date.now() - spokeAt < SPEECH_OVER_MS);

async function get(url, chat, signal) {
  const response = await fetch(url, { headers: { "X-Chat": chat }, signal });
  if (response.ok) return response.blob();
  throw new Error(response.status, { cause: (await response.json().catch(() => ({}))).detail });
}

/** Starts again after a break in the link, and after making way for speech. */
async function persevere(url, chat) {
  const mustWait = () => !url.endsWith(".jpg") && speechNeedsLink();
  for (;;) {
    while (mustWait()) await pause(100);
    const [attempt, breaksBefore] = [new AbortController(), breaks];
    const watch = setInterval(() => (mustWait() || breaks > breaksBefore) && attempt.abort(), 50);
    try {
      return await get(url, chat, attempt.signal);
    } catch (error) {
      if (error instanceof TypeError) await pause(1000); // the network's own failure
      else if (!attempt.signal.aborted) throw error;
    } finally {
      clearInterval(watch);
    }
  }
}

/** The box, the conversation and the past chats want the same files, and share one download. */
export function fetchFile(url, chat = key) {
  if (!recent.has(url)) {
    recent.set(url, persevere(url, chat));
    recent.get(url).catch(() => recent.delete(url));
    if (recent.size > REMEMBERED) recent.delete(recent.keys().next().value);
  }
  return recent.get(url);
}

/** It lasts until `target` has left the page. */
function addressFor(target, blob) {
  for (const [address, shown] of addresses) {
    if (!shown.isConnected && addresses.delete(address)) URL.revokeObjectURL(address);
  }
  const address = URL.createObjectURL(blob);
  addresses.set(address, target);
  return address;
}

async function fill(target, property) {
  target[property] = addressFor(target, await fetchFile(target.dataset[property]));
}

/** A file goes when its message does. */
const tellOf = (target) => () =>
  target.isConnected && emit("error", { text: "A file could not be fetched. Reload to try again." });

/** Play works from the start. A small recording is fetched meanwhile, and a large one waits for it. */
function offer(player) {
  const isSmall = player.preload !== "none";
  let loading;
  async function load() {
    const blob = await fetchFile(player.dataset.src);
    Object.assign(player, { onplay: null, ariaBusy: "false", src: addressFor(player, blob), preload: "metadata" });
  }
  player.preload = "none";
  player.src = player.dataset.src; // never loaded; with no `src` there would be no play button
  player.onplay = () => {
    player.removeAttribute("src");
    player.load();
    Object.assign(player, { autoplay: true, ariaBusy: "true" });
    loading ??= load().catch(tellOf(player));
  };
  if (isSmall) loading = load().catch(tellOf(player));
}

async function show(target) {
  if (target.dataset.poster) await fill(target, "poster");
  if (target instanceof HTMLMediaElement) offer(target);
  else await fill(target, "src");
}

const inView = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    inView.unobserve(target);
    show(target).catch(tellOf(target));
  }
});

export function withFiles(part) {
  for (const target of part.querySelectorAll("[data-src]")) inView.observe(target);
  return part;
}

/** Resolves to whether the file came. */
export async function download(url) {
  const link = element("a", { download: url.split("?")[0].split("/").at(-1) });
  try {
    link.href = addressFor(link, await get(url, key));
  } catch (error) {
    emit("error", { text: error.cause ?? `${link.download} could not be fetched. Try again.` });
    return false;
  }
  link.click();
  return true;
}
