format: 1
engine: cascade
title: Whisper-small → SmolVLM2-500M or SmolLM3-3B → Piper or Kokoro
skills: [pictures, video, speech]
listener: openai/whisper-small
writer: HuggingFaceTB/SmolVLM2-500M-Video-Instruct
language_model: HuggingFaceTB/SmolLM3-3B
router: Xenova/all-MiniLM-L6-v2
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
cache_bytes: 2000000000
max_tokens: 512
temperature: 0
media:
  picture_pixels: 1048576
  frame_pixels: 262144
  frame_tokens: 64
  video_tokens: 384
  frames_per_second: 1
