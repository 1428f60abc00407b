"""The host protocol on vLLM, inside this process. docs/vllm.md lists what we assume of it."""

import os

# vLLM reads these when it is imported.
os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # both engines live in this process
os.environ["VLLM_USE_V2_MODEL_RUNNER"] = "0"  # V1 runs on a CPU too, so it is the tested one
os.environ["VLLM_LOGGING_STREAM"] = "ext://sys.stderr"
os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")  # it compiles itself, and needs nvcc
os.environ.setdefault("VLLM_CPU_INT4_W4A8", "0")  # some CPUs would round AWQ's activations too
os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # a group of one needs no open port
