// Runs before the page does. Notes each sound that is scheduled, and taps what reaches the speakers.

window.sounds = [];
let tap;

const { start, connect } = AudioBufferSourceNode.prototype;

AudioBufferSourceNode.prototype.connect = function (destination) {
  if (tap?.context !== this.context) tap = new AnalyserNode(this.context, { fftSize: 256 });
  connect.call(this, tap);
  return connect.call(this, destination);
};

const peak = (samples) => samples.reduce((most, sample) => Math.max(most, Math.abs(sample)), 0);

AudioBufferSourceNode.prototype.start = function (when) {
  const samples = this.buffer.getChannelData(0);
  const sound = { when, seconds: this.buffer.duration, peak: peak(samples), first: samples[0], last: samples.at(-1) };
  this.addEventListener("ended", () => (sound.endedAt = this.context.currentTime));
  window.sounds.push(sound);
  return start.call(this, when);
};

window.blockSound = () => tap.context.suspend(); // as before a first click

window.loudness = () => {
  const samples = new Float32Array(256);
  if (tap?.context.state === "running") tap.getFloatTimeDomainData(samples);
  return peak(samples);
};
