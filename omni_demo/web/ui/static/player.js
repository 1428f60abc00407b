// Plays speech as it arrives, each piece exactly where the one before it ends, and lets only one
// thing on the page sound at a time. speech_pieces.py makes the pieces.

const LEAD_SECONDS = 0.06; // PLAYER_BUFFER_S in playback.py
const JOIN_SECONDS = 0.002;
// A moment of silence in Ogg Opus. Browsers' own word on what they can decode is not reliable.
const OPUS_SAMPLE = "T2dnUwACAAAAAAAAAAAAAAAAAAAAAP3tdJsBE09wdXNIZWFkAQF4AMBdAAAAAABPZ2dTAAAAAAAAAAAAAAAAAAABAAAA88vQ2wEWT3B1c1RhZ3MGAAAAZmZtcGVnAAAAAE9nZ1MABDgEAAAAAAAAAAAAAAIAAAD3A8S0AgMD2P/+2P/+";

const waiting = new Map(); // a piece that is being decoded or is scheduled → { number, source }
const silenced = new Set(); // answers, by number
let latest = { number: undefined, position: 0 };
let decoded = Promise.resolve();
let context;
let endsAtFrame = 0;
let lastSample = 0;
let hushed = false;
let paused = false;
let resuming = 0;

const announce = () => document.dispatchEvent(new Event("omni:sound"));
const bytesOf = (base64) => Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)).buffer;

export const decodesOpus = new OfflineAudioContext(1, 1, 48_000)
  .decodeAudioData(bytesOf(OPUS_SAMPLE))
  .then(Boolean, () => false);

export const isSounding = () => waiting.size > 0;

/** Browsers keep a page silent until it has been clicked. */
export const isBlocked = () => isSounding() && context.state !== "running" && !paused && !resuming;

export const unblock = () => paused || context?.resume();

/** Stops the clock by which all is scheduled, so speech goes on from the very sample. */
export function pause(value) {
  if (value === paused) return;
  paused = value;
  if (paused) {
    pauseRecordings();
    context?.suspend();
  } else if (context) {
    resuming++;
    context.resume().then(() => resuming--);
  }
}

export const secondsAhead = () => endsAtFrame / context.sampleRate - context.currentTime;

/** The sample of an answer from which its speech is still wanted. */
const position = (number) => (number === latest.number ? latest.position : 0);

/** How far the listener has got, if there is more to hear. */
export function heard() {
  for (const [piece, { number, start, startsAt = Infinity }] of waiting) {
    const played = Math.round(Math.max(0, context.currentTime - startsAt) * piece.rate);
    return { number, position: Math.min(start + played, piece.end) };
  }
}

export function play(number, piece) {
  const start = Math.max(piece.start, position(number)); // after a dropout, some may come twice
  if (start >= piece.end) return;
  latest = { number, position: piece.end };
  if (hushed) silenced.add(number);
  if (silenced.has(number)) return;
  pauseRecordings();
  context ??= Object.assign(new AudioContext(), { onstatechange: announce });
  if (paused) context.suspend();
  waiting.set(piece, { number, start });
  const decoding = context.decodeAudioData(bytesOf(piece.data));
  decoded = Promise.allSettled([decoding, decoded])
    .then(async () => schedule(piece, start, await decoding))
    .catch((error) => {
      finish(piece);
      reportError(error);
    });
  announce();
}

function schedule(piece, start, file) {
  if (!waiting.has(piece)) return;
  const { sampleRate } = context;
  const frames = (samples) => Math.round((samples * sampleRate) / piece.rate);
  const first = frames(piece.lead + start - piece.start);
  const whole = file.getChannelData(0);
  const samples = whole.slice(first, first + Math.max(1, frames(piece.end) - frames(start)));
  if (endsAtFrame <= context.currentTime * sampleRate) {
    endsAtFrame = Math.ceil((context.currentTime + LEAD_SECONDS) * sampleRate);
    lastSample = 0;
  }
  // Each piece has its own coding error, and the step between two would click.
  const step = lastSample - whole[first - 1];
  const join = Math.min(samples.length, JOIN_SECONDS * sampleRate);
  for (let frame = 0; frame < join; frame++) samples[frame] += step * (1 - frame / join);
  lastSample = samples.at(-1);

  const buffer = new AudioBuffer({ length: samples.length, sampleRate });
  buffer.copyToChannel(samples, 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(context.destination);
  source.onended = () => finish(piece);
  const startsAt = endsAtFrame / sampleRate;
  source.start(startsAt);
  endsAtFrame += samples.length;
  Object.assign(waiting.get(piece), { source, startsAt });
}

function finish(piece) {
  if (waiting.delete(piece)) announce();
}

/** Stop at once, and return the answers that were cut off. No more of them, or of `number`, plays. */
export function silence(number) {
  pauseRecordings();
  if (number !== undefined) silenced.add(number);
  return stopSpeech();
}

/** While the microphone records, nothing is spoken. */
export function hush(value) {
  hushed = value;
  if (hushed) silence();
}

function stopSpeech() {
  const unheard = new Set();
  for (const { number, source } of waiting.values()) {
    source?.stop();
    unheard.add(number);
    silenced.add(number);
  }
  waiting.clear();
  endsAtFrame = 0;
  announce();
  return [...unheard];
}

const isRecording = (media) => !media.srcObject; // and not a camera's view

function pauseRecordings(except) {
  for (const media of document.querySelectorAll("audio, video")) {
    if (media !== except && isRecording(media)) media.pause();
  }
}

function makeWayFor({ target }) {
  if (!isRecording(target) || target.paused) return;
  pauseRecordings(target);
  stopSpeech();
}

document.addEventListener("play", makeWayFor, true);
