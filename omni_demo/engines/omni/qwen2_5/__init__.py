"""Qwen2.5-Omni: its prompt, its three stages, and what each host loads."""
