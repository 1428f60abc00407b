// The microphone and the camera: voice notes, photos and clips.

import { $, element } from "./dom.js";
import { hush } from "./player.js";

export const MICROPHONE = { echoCancellation: true, noiseSuppression: true, channelCount: 1 };

const complaints = {}; // by device: what the visitor was last told is wrong with it
let page; // { attach, showError, clearError }
let recording; // { recorder, wanted, ended }
let opening = false; // a device has been asked for, and a second click must not ask again

const camera = () => $("#camera");
const view = () => $("#camera video");

export function setUp(callbacks) {
  page = callbacks;
  document.addEventListener("keydown", ({ key }) => key === "Escape" && discardRecording());
  for (const name of ["microphone", "camera"]) withdrawOnceAllowed(name);
}

async function withdrawOnceAllowed(name) {
  // Where the browser cannot say, the complaint goes when the device next opens.
  const permission = await navigator.permissions?.query({ name }).catch(() => undefined);
  permission?.addEventListener("change", () => permission.state !== "denied" && withdraw(name));
}

function withdraw(device) {
  if (complaints[device]) page.clearError(complaints[device]);
  delete complaints[device];
}

function adviceOn(device, error) {
  if (!navigator.mediaDevices) return `The ${device} needs a secure page. Open this one over HTTPS, or at localhost.`;
  const advice = {
    NotAllowedError: `The ${device} is blocked. Allow it in the site settings beside the address bar, then try again.`,
    NotFoundError: `No ${device} was found. Plug one in, then try again.`,
  };
  return advice[error.name] ?? `The ${device} could not start. Is another app using it?`;
}

/** A stream, or nothing once the visitor has been told what to do about it. */
export async function openDevices(wanted, tell = page.showError) {
  if (opening) return;
  const device = wanted.audio ? "microphone" : "camera";
  withdraw(device);
  opening = true;
  try {
    return await navigator.mediaDevices.getUserMedia(wanted);
  } catch (error) {
    tell((complaints[device] = adviceOn(device, error)));
  } finally {
    opening = false;
  }
}

export function release(stream) {
  for (const track of stream?.getTracks() ?? []) track.stop();
}

export function snapshot(video, longestSide, quality) {
  const scale = Math.min(1, longestSide / Math.max(video.videoWidth, video.videoHeight));
  const [width, height] = [video.videoWidth * scale, video.videoHeight * scale];
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").drawImage(video, 0, 0, width, height);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", quality));
}

/** Record until told to finish, and then attach the result. */
async function record(button, name, microphone, videoTracks = []) {
  const recorder = new MediaRecorder(new MediaStream([...(microphone?.getTracks() ?? []), ...videoTracks]));
  const label = $("span", button);
  const idleText = label.textContent;
  const startedAt = Date.now();
  const tick = () => (label.textContent = `Finish · ${Math.round((Date.now() - startedAt) / 1000)} s`);
  const timer = setInterval(tick, 500);
  tick();
  button.ariaPressed = "true";
  hush(true);
  recorder.start();
  const ended = new Promise((resolve) => (recorder.ondataavailable = resolve)).then(({ data }) => {
    clearInterval(timer);
    release(microphone);
    hush(false);
    label.textContent = idleText;
    button.ariaPressed = "false";
    if (recording.wanted) page.attach([new File([data], `${name}.${data.type.includes("mp4") ? "mp4" : "webm"}`)]);
    recording = undefined;
  });
  recording = { recorder, wanted: true, ended };
  await ended;
}

export async function finishRecording() {
  recording?.recorder.stop();
  await recording?.ended;
}

function discardRecording() {
  if (recording?.recorder.state !== "recording") return;
  recording.wanted = false;
  recording.recorder.stop();
}

export async function recordVoice() {
  if (recording) return finishRecording();
  const microphone = await openDevices({ audio: MICROPHONE });
  if (microphone) await record($('[data-action="record"]'), "voice-note", microphone);
}

export async function recordClip() {
  if (recording || opening) return finishRecording();
  const stream = view().srcObject;
  const tell = (advice) => view().after(element("p", { className: "notice", textContent: `This clip has no sound. ${advice}` }));
  const microphone = await openDevices({ audio: MICROPHONE }, tell);
  if (!stream.active) return release(microphone); // closed while the browser was asking
  await record($('[data-action="film"]'), "clip", microphone, stream.getTracks());
  if (stream.active) closeCamera();
}

export async function openCamera() {
  await finishRecording();
  if (view().srcObject?.active) return;
  const stream = await openDevices({ video: { width: { ideal: 1280 } } });
  if (!stream) return;
  view().srcObject = stream;
  $(".notice", camera())?.remove();
  camera().onclose = () => {
    discardRecording();
    release(stream);
  };
  await view().play();
  camera().showModal();
}

export const closeCamera = () => camera().close();

export async function takePhoto() {
  if (!camera().open) return;
  const photo = snapshot(view(), Infinity, 0.92);
  finishRecording();
  closeCamera();
  page.attach([new File([await photo], "photo.jpg")]);
}
