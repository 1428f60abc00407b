// Around the conversation, which gr.Chatbot draws: scrolling, the edit box, and errors.

import { $, element } from "./dom.js";
import { withFiles } from "./files.js";
import { on } from "./link.js";
import { storage } from "./storage.js";

const NEAR_END_PIXELS = 60;

let latest = 0;
let following = true;

export const latestNumber = () => latest;

function show(className, text) {
  if ($("#errors").lastChild?.textContent !== text) {
    $("#errors").append(element("p", { className, textContent: text }));
  }
  $("#errors").scrollIntoView({ block: "end" });
}

export const showError = (text) => show("error", text);
export const showNotice = (text) => show("notice", text);
export const clearErrors = () => $("#errors").replaceChildren();

export function clearError(text) {
  for (const error of [...$("#errors").children]) if (error.textContent === text) error.remove();
}

export function showExamples(shown) {
  $("#app").classList.toggle("browsing", shown);
  following = !shown;
  $("#stage").scrollTop = shown ? 0 : $("#stage").scrollHeight;
}

export function showEditor(number, shown) {
  const question = $(`.question[data-number="${number}"]`);
  $(".words", question).hidden = shown;
  $(".editor", question).hidden = !shown;
  $("textarea", question).value = $(".words", question).textContent;
  (shown ? $("textarea", question) : $(`.actions[data-number="${number}"] [data-action="edit"]`))?.focus();
}

/** HEVC, an animated GIF: where the browser cannot show a video, our thumbnail stands in. */
function fallBackToPoster({ target: video }) {
  if (video.poster && (video.error || !video.videoWidth)) {
    video.replaceWith(element("img", { src: video.poster, alt: video.ariaLabel }));
  }
}

function finishDrawing(changes) {
  // Gradio labels each message with its source, which a screen reader would read out, tags and all.
  for (const message of $("#messages").querySelectorAll("[data-testid][aria-label]")) message.removeAttribute("aria-label");
  const added = changes.flatMap((change) => [...change.addedNodes]).filter((node) => node instanceof Element);
  added.forEach(withFiles);
  if (added.some((node) => node.matches(`.actions[data-number="${latest}"]`))) {
    $("#announcer").textContent = [...document.querySelectorAll(".answer")].at(-1).textContent;
  }
}

export function setUp() {
  const stage = $("#stage");
  let lastTop = 0;
  stage.addEventListener("scroll", () => {
    const atEnd = stage.scrollHeight - stage.scrollTop - stage.clientHeight < NEAR_END_PIXELS;
    following = atEnd || (following && stage.scrollTop >= lastTop);
    lastTop = stage.scrollTop;
  });
  stage.addEventListener("click", ({ target }) => target.closest("summary") && (following = false));
  stage.addEventListener("toggle", ({ target }) => target.open && target.scrollIntoView({ block: "nearest" }), true);
  const follower = new ResizeObserver(() => {
    if (following && latest && !$("#app.browsing")) stage.scrollTop = stage.scrollHeight;
  });
  follower.observe($("#messages"));
  follower.observe(stage);
  $("#messages [role=log]").ariaLive = "off"; // #announcer reads an answer once, when it is whole
  new MutationObserver(finishDrawing).observe($("#messages"), { subtree: true, childList: true, attributeFilter: ["aria-label"] });
  for (const type of ["error", "loadedmetadata"]) {
    $("#app").addEventListener(type, fallBackToPoster, true);
  }
}

on("chat", (chat) => {
  const [isNew, hasEmptied] = [chat.latest > latest, latest && !chat.latest];
  latest = chat.latest;
  $("#app").classList.toggle("chatting", latest > 0);
  storage.omniChatting = String(latest > 0);
  if (isNew && !chat.follows_up) showExamples(false);
  if (hasEmptied) $("#stage").scrollTop = 0;
});

on("error", ({ text }) => showError(text));
on("notice", ({ text }) => showNotice(text));
