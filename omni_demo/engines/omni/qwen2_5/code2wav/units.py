"""How codes, mel frames, blocks and samples convert, in every Qwen2.5-Omni checkpoint."""

CODES_PER_SECOND = 50
FRAMES_PER_CODE = 2
SAMPLES_PER_FRAME = 240
SAMPLE_RATE = CODES_PER_SECOND * FRAMES_PER_CODE * SAMPLES_PER_FRAME
MELS = 80

BLOCK_FRAMES = 24  # the DiT attends within blocks of this length
BLOCK_CODES = BLOCK_FRAMES // FRAMES_PER_CODE
