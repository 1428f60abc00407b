"""Qwen3-Omni: where it differs from what the two models share."""
