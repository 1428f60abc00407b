format: 1
engine: granite
title: Granite Speech 3.3 8B → Piper
model: ibm-granite/granite-speech-3.3-8b
skills: [speech, translation, reasoning]
gpu_gigabytes: 22.1
context_tokens: 16384 # so that it fits a 24 GB card
voices:
  model: rhasspy/piper-voices
  files:
    Linda: en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx
    John: en/en_US/john/medium/en_US-john-medium.onnx
    Cori: en/en_GB/cori/high/en_GB-cori-high.onnx
  kokoro:
    model: onnx-community/Kokoro-82M-v1.0-ONNX
    files:
      Heart: voices/af_heart.bin
      Michael: voices/am_michael.bin
      Emma: voices/bf_emma.bin
max_tokens: 512
temperature: 0.2
media: # the fewest frames of a video, for its thumbnail: the model is shown none
  picture_pixels: 262144
  frame_pixels: 262144
  frame_tokens: 1
  video_tokens: 2
  frames_per_second: 0.00001
