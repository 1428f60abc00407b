// Live talk: stream the microphone and the camera, and hold the answer while somebody may be
// speaking. The server decides what was words, and when a question ends.

import { MICROPHONE, openDevices, release, snapshot } from "./devices.js";
import { $, buttonFor } from "./dom.js";
import { emit, on } from "./link.js";
import { LiveSocket } from "./live-socket.js";
import { clearError, showError, showNotice } from "./messages.js";
import * as player from "./player.js";

const [SOUND, SOUND_OVER_ANSWER, FRAME] = [0, 1, 2]; // a message's first byte
const LOW_PASS_HZ = 7000; // what lies above 8 kHz would fold down into the speech
const FRAME_MS = 500;
const FRAME_SIDE = 640;
const SLOW_FRAME_SIDE = 384;
const QUIETEST_VOICE = 0.015;
const MOST_FALSE_ALARMS = 3; // then the room is noisy, and only the server pauses the answer
// In the microphone's blocks of 32 ms:
const ONSET_BLOCKS = 2;
const VERDICT_BLOCKS = 16; // by then the server has noticed a voice, if it was one
const ALARM_BLOCKS = 300;

const MUTED = "The microphone is muted, or another app has taken it.";
const STATES = {
  starting: ["Starting", "One moment."],
  listening: ["Listening", "Go ahead and speak."],
  hearing: ["Listening", "Pause when you are done."],
  thinking: ["Thinking", "Speak to add something."],
  speaking: ["Speaking", "Speak to interrupt."],
  broken: ["Reconnecting", "What you say is kept for 30 s."],
};

let call;

export const isOn = () => Boolean(call);

export async function start() {
  const microphone = await openDevices({ audio: MICROPHONE });
  if (!microphone || call) return release(microphone);
  const context = new AudioContext();
  call = {
    microphone,
    context,
    news: { heard: 0, hearing: false, cut: 0 }, // the server's latest
    room: { blocks: 0, noise: 0, loudBlocks: 0, alarms: [] },
    camera: { dueAt: 0, lastMessage: 0, isSlow: false },
    heldUntil: 0, // the message that the server must have heard before the answer goes on
  };
  emit("change");
  buttonFor("hangUp").focus();
  Object.assign(microphone.getTracks()[0], {
    onended: () => fail("Live talk has ended, because the microphone was unplugged or blocked."),
    onmute: () => showError(MUTED),
    onunmute: () => clearError(MUTED),
  });
  await context.audioWorklet.addModule(new URL("microphone-worklet.js", import.meta.url));
  if (call?.context !== context) return;
  call.socket = new LiveSocket({
    onNews,
    onBreak: (hasWorked) => (hasWorked ? emit("change") : fail("Live talk could not connect to the server.")),
    onLoss: () => showNotice("The connection was down for over 30 s, so what you said meanwhile is lost."),
  });
  const lowPass = () => new BiquadFilterNode(context, { frequency: Math.min(LOW_PASS_HZ, context.sampleRate / 2), Q: -3 });
  const blocks = new AudioWorkletNode(context, "microphone", { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" });
  blocks.port.onmessage = ({ data }) => call?.context === context && onBlock(data);
  context.createMediaStreamSource(microphone).connect(lowPass()).connect(lowPass()).connect(blocks);
}

export function hangUp() {
  if (!call) return;
  call.socket?.close();
  release(call.microphone);
  call.context.close();
  call = undefined;
  player.pause(false);
  clearError(MUTED);
  showCamera(null);
  emit("change");
  buttonFor("live").focus();
}

function fail(reason) {
  if (call) showError(reason);
  hangUp();
}

function onBlock({ codes, level }) {
  const { socket, room, camera, news } = call;
  socket.send(player.isSounding() ? SOUND_OVER_ANSWER : SOUND, codes);
  $("#live .orb").style.setProperty("--level", Math.min(1, 4 * level));
  if (isOnset(level) && player.isSounding()) {
    room.alarms = [...room.alarms.filter((at) => at > room.blocks - ALARM_BLOCKS), room.blocks];
    if (room.alarms.length <= MOST_FALSE_ALARMS) call.heldUntil = socket.sent + VERDICT_BLOCKS;
    holdAnswer();
  }
  // Frames leave the browser only while somebody may be speaking.
  const mayBeSpeaking = news.hearing || room.loudBlocks >= ONSET_BLOCKS;
  if (mayBeSpeaking && performance.now() >= camera.dueAt) sendFrame(call);
}

/** Whether a sound has just begun that stands out from the room's noise. */
function isOnset(level) {
  const { room } = call;
  room.blocks++;
  room.loudBlocks = level > Math.max(QUIETEST_VOICE, 3 * room.noise) ? room.loudBlocks + 1 : 0;
  room.noise += (level - room.noise) * (level < room.noise ? 0.3 : 0.01);
  return room.loudBlocks === ONSET_BLOCKS;
}

const holdAnswer = () => player.pause(call.news.hearing || call.news.heard < call.heldUntil);

function onNews(news) {
  // Here as well as by the chat's own line, or the answer could go on until that caught up.
  if (news.cut > call.news.cut && !(player.heard()?.number > news.cut)) player.silence(news.cut);
  if (news.hearing) [call.room.alarms, call.heldUntil] = [[], 0];
  call.news = news;
  holdAnswer();
  emit("change");
}

/** One at a time, so that the voice never waits behind more than one. */
async function sendFrame({ socket, camera }) {
  const view = $("#live-view");
  if (!view.srcObject || !view.videoWidth) return;
  camera.dueAt = performance.now() + FRAME_MS;
  if (socket.received < camera.lastMessage) {
    if (!camera.isSlow) showNotice("The connection is slow, so the camera sends fewer and smaller pictures.");
    camera.isSlow = true;
    return;
  }
  camera.dueAt = Infinity; // on a busy machine, taking one can outlast the wait for the next
  const frame = await snapshot(view, camera.isSlow ? SLOW_FRAME_SIDE : FRAME_SIDE, 0.7);
  socket.send(FRAME, new Uint8Array(await frame.arrayBuffer()));
  Object.assign(camera, { lastMessage: socket.sent, dueAt: performance.now() + FRAME_MS });
}

export async function toggleCamera() {
  if ($("#live-view").srcObject) return showCamera(null);
  const stream = await openDevices({ video: true });
  if (!stream || !call) return release(stream);
  showCamera(stream);
  stream.getTracks()[0].onended = () => {
    showCamera(null);
    showError("The camera was unplugged or blocked. Live talk goes on without it.");
  };
}

function showCamera(stream) {
  const view = $("#live-view");
  release(view.srcObject);
  view.srcObject = stream;
  view.hidden = !stream;
  buttonFor("liveCamera")?.setAttribute("aria-pressed", Boolean(stream));
}

export function draw({ busy, sounding }) {
  $("#live").hidden = !call;
  $("#composer").classList.toggle("talking", Boolean(call));
  if (!call) return;
  let state = call.socket?.state === "open" ? "listening" : "starting";
  if (busy) state = "thinking";
  if (sounding) state = "speaking";
  if (call.news.hearing) state = "hearing";
  if (call.socket?.state === "broken") state = "broken";
  if ($("#live").dataset.state === state) return;
  $("#live").dataset.state = state;
  [$("#live-state").textContent, $("#live-hint").textContent] = STATES[state];
}

on("taken_over", hangUp);
