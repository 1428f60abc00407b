"""Omni checkpoints with random weights, for measuring and testing with no download."""
