format: 1
engine: cascade
title: Whisper-base → SmolVLM-500M or OLMo-2-1B → Piper or Kokoro (small models)
skills: [pictures, video, speech]
listener: openai/whisper-base
writer: HuggingFaceTB/SmolVLM-500M-Instruct
language_model: allenai/OLMo-2-0425-1B-Instruct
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
cache_bytes: 450000000
max_tokens: 512
temperature: 0
media:
  picture_pixels: 1048576
  frame_pixels: 262144
  frame_tokens: 64
  video_tokens: 256
  frames_per_second: 1
