// Runs on the audio thread: turns the microphone into blocks of 32 ms, at 16 kHz and a byte a sample.

const STEP = sampleRate / 16_000;
const BLOCK_SAMPLES = 512;

const muLaw = (sample) => 128 + Math.sign(sample) * 16 * Math.log2(1 + 255 * Math.abs(sample));

class Microphone extends AudioWorkletProcessor {
  codes = new Uint8ClampedArray(BLOCK_SAMPLES);
  filled = 0;
  energy = 0;
  last = 0;
  due = 0; // how far past `last` the next of our samples lies

  process([[samples = []]]) {
    for (const sample of samples) {
      for (; this.due < 1; this.due += STEP) this.add(this.last + this.due * (sample - this.last));
      this.due -= 1;
      this.last = sample;
    }
    return true;
  }

  add(sample) {
    this.codes[this.filled++] = muLaw(sample);
    this.energy += sample ** 2;
    if (this.filled < BLOCK_SAMPLES) return;
    this.port.postMessage({ codes: this.codes, level: Math.sqrt(this.energy / BLOCK_SAMPLES) });
    this.filled = this.energy = 0;
  }
}

registerProcessor("microphone", Microphone);
