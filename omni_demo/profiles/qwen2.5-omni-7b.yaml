format: 1
engine: omni
title: Qwen2.5-Omni-7B
model: Qwen/Qwen2.5-Omni-7B
skills: [pictures, video, speech, sounds, translation, reasoning]
spoken_languages: [en, zh]
gpu_gigabytes: 29.5
text_only_gigabytes: 21.7
max_tokens: 512
temperature: 0 # greedy, as its publishers run it
media:
  picture_pixels: 1003520 # 1,280 tokens
  frame_pixels: 200704
  frame_tokens: 128 # a token covers 28 × 28 pixels of two frames
  video_tokens: 8192
  frames_per_second: 2
talker:
  step_tokens: 2048
