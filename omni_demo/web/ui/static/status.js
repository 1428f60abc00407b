// The banner above the box: loading, a failed engine, a lost connection.

import { $ } from "./dom.js";
import { on } from "./link.js";

let failure = "";

function show(state, text, share = null) {
  const banner = $("#status");
  banner.hidden = state === "ready";
  banner.dataset.state = state;
  $("span", banner).textContent = share === null ? text : `${text} · ${Math.floor(100 * share)}%`;
  if (share === null) $("progress", banner).removeAttribute("value");
  else $("progress", banner).value = share;
}

on("status", ({ state, text, share, title }) => {
  if (title) $("#models span").textContent = title;
  failure = state === "failed" ? text : "";
  show(state, text, share);
});

on("closed", ({ reason }) => show("failed", failure || reason || "The connection was lost. Trying again…"));
