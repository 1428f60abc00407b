format: 1
engine: omni
title: Qwen3-Omni-30B-A3B (fp8 thinker)
model: Qwen/Qwen3-Omni-30B-A3B-Instruct
host: vllm
quantization: fp8
skills: [pictures, video, speech, sounds, translation, reasoning]
spoken_languages: [en, zh, fr, de, ru, it, es, pt, ja, ko]
gpu_gigabytes: 46.8
text_only_gigabytes: 38.4
context_tokens: 24576 # with code2wav in bfloat16, what a 48 GB card has room for
max_tokens: 512
temperature: 0
media:
  picture_pixels: 1310720 # 1,280 tokens
  frame_pixels: 262144
  frame_tokens: 128 # a token covers 32 × 32 pixels of two frames
  video_tokens: 8192
  frames_per_second: 2
talker:
  step_tokens: 2048
  top_k: 50
  top_p: 1
  codes_per_token: 8 # these two count frames, of 80 ms
  spare_codes: 25
code2wav:
  dtype: bfloat16
