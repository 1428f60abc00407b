// Live talk: stream the microphone and the camera. The server decides when a question ends.

import { MICROPHONE, openDevices, release, snapshot } from "./devices.js";
import { $, buttonFor } from "./dom.js";
import { emit, key, on } from "./link.js";
import { showError } from "./messages.js";

const SOUND = 0; // a message's first byte
const FRAME = 1;
const FRAMES_PER_SECOND = 2;
const FRAME_SIDE = 640;

const STATES = {
  starting: ["Starting", "One moment."],
  listening: ["Listening", "Go ahead and speak."],
  hearing: ["Listening", "Pause when you are done."],
  thinking: ["Thinking", "Speak to add something."],
  speaking: ["Speaking", "Speak to interrupt."],
};

let call; // { microphone, context, socket, listening, hearing, frameTimer }

export const isOn = () => Boolean(call);

function sendTagged(tag, buffer) {
  const message = new Uint8Array(1 + buffer.byteLength);
  message[0] = tag;
  message.set(new Uint8Array(buffer), 1);
  if (call?.listening) call.socket.send(message);
}

export async function start() {
  const microphone = await openDevices({ audio: MICROPHONE });
  if (!microphone || call) return release(microphone);
  const context = new AudioContext();
  call = { microphone, context };
  emit("change");
  buttonFor("hangUp").focus();
  microphone.getTracks()[0].onended = hangUp;
  await context.audioWorklet.addModule(new URL("microphone-worklet.js", import.meta.url));
  if (call?.context !== context) return;
  const url = new URL("live", document.baseURI);
  url.protocol = url.protocol.replace("http", "ws");
  const socket = (call.socket = new WebSocket(url));
  socket.onopen = () => socket.send(JSON.stringify({ key, sample_rate: context.sampleRate }));
  socket.onmessage = ({ data }) => hear(JSON.parse(data));
  socket.onclose = cutOff;
  const blocks = new AudioWorkletNode(context, "microphone", { numberOfOutputs: 0 });
  blocks.port.onmessage = ({ data }) => {
    sendTagged(SOUND, data.buffer);
    $("#live .orb").style.setProperty("--level", Math.max(...data) / 32768);
  };
  context.createMediaStreamSource(microphone).connect(blocks);
}

export function hangUp() {
  if (!call) return;
  if (call.socket) Object.assign(call.socket, { onclose: null, onmessage: null }).close();
  release(call.microphone);
  call.context.close();
  clearInterval(call.frameTimer);
  call = undefined;
  showCamera(null);
  emit("change");
  buttonFor("live").focus();
}

function cutOff() {
  if (call) showError("Live talk has ended, because the connection was lost.");
  hangUp();
}

export async function toggleCamera() {
  if ($("#live-view").srcObject) return showCamera(null);
  const stream = await openDevices({ video: true });
  if (stream && call) showCamera(stream);
  else release(stream);
}

function showCamera(stream) {
  const view = $("#live-view");
  release(view.srcObject);
  view.srcObject = stream;
  view.hidden = !stream;
  buttonFor("liveCamera")?.setAttribute("aria-pressed", Boolean(stream));
}

async function sendFrame() {
  const view = $("#live-view");
  if (!view.srcObject || !view.videoWidth) return;
  sendTagged(FRAME, await (await snapshot(view, FRAME_SIDE, 0.7)).arrayBuffer());
}

export function draw({ busy, sounding }) {
  $("#live").hidden = !call;
  $("#composer").hidden = Boolean(call);
  if (!call) return;
  let state = call.listening ? "listening" : "starting";
  if (busy) state = "thinking";
  if (sounding) state = "speaking";
  if (call.hearing) state = "hearing";
  if ($("#live").dataset.state === state) return;
  $("#live").dataset.state = state;
  [$("#live-state").textContent, $("#live-hint").textContent] = STATES[state];
}

// Frames leave the browser only while the person speaks.
function hear({ hearing }) {
  Object.assign(call, { listening: true, hearing });
  clearInterval(call.frameTimer);
  if (hearing) {
    emit("hearing");
    sendFrame();
    call.frameTimer = setInterval(sendFrame, 1000 / FRAMES_PER_SECOND);
  }
  emit("change");
}

on("closed", cutOff);
