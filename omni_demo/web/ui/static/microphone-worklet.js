// Runs on the audio thread: gathers the microphone into 16-bit blocks of about 20 ms.

const BLOCK_SAMPLES = 1024;

class Microphone extends AudioWorkletProcessor {
  block = new Int16Array(BLOCK_SAMPLES);
  filled = 0;

  process([[samples = []]]) {
    for (const sample of samples) {
      this.block[this.filled++] = Math.max(-1, Math.min(1, sample)) * 32767;
      if (this.filled === BLOCK_SAMPLES) {
        this.port.postMessage(this.block);
        this.filled = 0;
      }
    }
    return true;
  }
}

registerProcessor("microphone", Microphone);
