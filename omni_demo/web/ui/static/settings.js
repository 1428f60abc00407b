// Gradio's settings fields call these (see page.py), so that a reload keeps their values.

import { on, send } from "./link.js";
import { storage } from "./storage.js";

const SETTLE_MS = 200;

let values = JSON.parse(storage.omniSettingValues ?? "[]"); // the voice is the first
let voices; // known once the engine is ready, and a remote one's may change
let settling;

export function change(...now) {
  values = now;
  storage.omniSettingValues = JSON.stringify(values);
  clearTimeout(settling);
  settling = setTimeout(() => send("configure"), SETTLE_MS);
}

export const restore = (...defaults) => (values.length === defaults.length ? values : defaults);

export function offerVoices() {
  return {
    __type__: "update",
    choices: voices.map((name) => [name, name]),
    value: voices.includes(values[0]) ? values[0] : (voices[0] ?? null),
  };
}

on("status", (status) => {
  if (status.state !== "ready" || String(voices) === String(status.voices)) return;
  voices = status.voices;
  send("voices"); // only Gradio's own events can change its fields
});

on("hello", ({ lost }) => lost && send("configure"));
