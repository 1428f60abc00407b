// Gradio's settings fields call these (see page.py), so that a reload keeps their values.

import { on, send } from "./link.js";
import { storage } from "./storage.js";

const SETTLE_MS = 200;

// By each field's place; the voice is the first. Only what the visitor has changed is kept, as the
// owner's persona, or the model, may be another after a restart.
let chosen = JSON.parse(storage.omniChosen ?? "{}");
let offered = [];
let voices; // known once the engine is ready, and a remote one's may change
let settling;

const isOffered = (place, value) => value === (place ? offered[place] : (voices?.[0] ?? null));

export function change(...values) {
  chosen = Object.fromEntries([...values.entries()].filter((field) => !isOffered(...field)));
  storage.omniChosen = JSON.stringify(chosen);
  clearTimeout(settling);
  settling = setTimeout(() => send("configure"), SETTLE_MS);
}

export function restore(...defaults) {
  offered = defaults;
  return defaults.map((value, place) => chosen[place] ?? value);
}

export function offerVoices() {
  return {
    __type__: "update",
    choices: voices.map((name) => [name, name]),
    value: voices.includes(chosen[0]) ? chosen[0] : (voices[0] ?? null),
  };
}

on("status", (status) => {
  if (status.state !== "ready" || String(voices) === String(status.voices)) return;
  voices = status.voices;
  send("voices"); // only Gradio's own events can change its fields
});

on("hello", ({ lost }) => lost && send("configure"));
