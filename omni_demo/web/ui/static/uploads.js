// Files on their way to the server. One that does not arrive is kept, and sent again.

import { $, element } from "./dom.js";
import { showError } from "./messages.js";

const STALL_MS = 60_000; // as long as the server waits
const DOUBT_MS = 5000;
const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 30_000;
const REFUSED = [400, 413]; // the file itself is at fault, so sending it again is of no use

let queue = Promise.resolve(true); // one at a time, so that files keep their order
let hurry;

const isUploading = () => $("#uploads").children.length > 0;

/** Resolves, once nothing is uploading, to whether all that was under way has arrived. */
export const uploaded = () => (isUploading() ? queue : Promise.resolve(true));

/** The link is back. What waits goes now, and what was under way has probably died with it. */
export const reconnected = () => hurry?.();

/**
 * Resolves to the finished request, or to nothing if the visitor cancels. Rejects with a refusal.
 * `headers` is read at each attempt.
 */
export function upload(url, file, headers) {
  const before = uploaded();
  const cancelling = new AbortController();
  const chip = chipFor(file, () => cancelling.abort());
  $("#uploads").append(chip);
  const cancelled = new Promise((resolve) => cancelling.signal.addEventListener("abort", () => resolve()));
  const sent = before.then(() => persevere(url, file, headers, chip, cancelling.signal));
  const outcome = Promise.race([sent, cancelled]).finally(() => chip.remove());
  queue = Promise.all([before, outcome.then(Boolean, () => false)]).then((all) => all.every(Boolean));
  return outcome;
}

function chipFor({ name }, cancel) {
  const chip = element("li", { className: "chip" });
  const ariaLabel = `Cancel ${name}`;
  chip.append(
    element("progress", { ariaLabel: `Uploading ${name}` }),
    element("span", { className: "delay", role: "status" }),
    element("span", { className: "name", textContent: name }),
    element("button", { type: "button", className: "button", textContent: "✕", ariaLabel, title: ariaLabel, onclick: cancel }),
  );
  return chip;
}

async function persevere(url, file, headers, chip, signal) {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-"); // so that it counts once, however often it arrives
  for (let pause = FIRST_PAUSE_MS; !signal.aborted; pause = Math.min(2 * pause, LONGEST_PAUSE_MS)) {
    const request = await post(url, file, { ...headers, "X-Upload": id }, $("progress", chip), signal);
    const { status, response } = request;
    if (status === 204) return request;
    if (REFUSED.includes(status)) throw new Error(response?.detail ?? `${file.name} is too large for this server.`);
    if (signal.aborted) return;
    $(".delay", chip).textContent = "Not sent. Trying again…";
    if (status === 500 && response?.detail) showError(response.detail);
    await new Promise((resolve) => setTimeout((hurry = resolve), pause));
    $(".delay", chip).textContent = "";
  }
}

function post(url, file, headers, progress, signal) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest(); // fetch cannot report an upload's progress
    request.open("POST", url);
    for (const header of Object.entries(headers)) request.setRequestHeader(...header);
    request.responseType = "json";
    let patience; // a browser may take minutes to notice that a link is dead
    function giveUpIn(ms) {
      clearTimeout(patience);
      patience = setTimeout(() => request.abort(), ms);
    }
    hurry = () => giveUpIn(DOUBT_MS);
    signal.onabort = () => request.abort();
    request.upload.onloadstart = () => giveUpIn(STALL_MS);
    request.upload.onprogress = ({ loaded, total }) => {
      giveUpIn(STALL_MS);
      progress.value = loaded / (total || 1);
    };
    request.upload.onload = () => {
      clearTimeout(patience); // decoding takes as long as it takes
      progress.removeAttribute("value");
    };
    request.onloadend = () => {
      clearTimeout(patience);
      resolve(request);
    };
    request.send(file);
  });
}

// A recording exists nowhere else until it has arrived.
addEventListener("beforeunload", (event) => $("#uploads .chip") && event.preventDefault());
