"""What is particular to Qwen3-Omni."""
