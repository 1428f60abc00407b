# The full Python image has the C compiler and the headers that Triton needs at run time, and curl.
# CUDA's libraries come with torch, so one image serves a CPU and a GPU.
FROM python:3.11-bookworm

# Spaces runs the container as uid 1000.
RUN pip install --no-cache-dir uv && useradd --create-home --uid 1000 app
USER app
WORKDIR /home/app/omni-demo
ENV VIRTUAL_ENV=/home/app/venv UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
# Where there is a GPU, the host adds its driver and nvidia-smi, on some hosts in these folders.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV PATH=$VIRTUAL_ENV/bin:/usr/local/nvidia/bin:$PATH

# The dependencies are a layer of their own, which a change to the code leaves cached.
COPY --chown=app requirements.txt .
RUN uv venv $VIRTUAL_ENV && uv pip install -r requirements.txt
COPY --chown=app . .
RUN uv pip install --no-deps --editable .

EXPOSE 7860
HEALTHCHECK --start-period=30m CMD ["curl", "--fail", "--silent", "http://127.0.0.1:7860/health"]
# Models and compiled kernels are all cached under HOME, so it moves to persistent storage, if any.
# A Space's storage does not keep symbolic links, so the hub's cache must hold plain files.
CMD ["sh", "-c", "if [ -w /data ]; then export HOME=/data HF_HUB_DISABLE_SYMLINKS=1; fi; exec python app.py --host 0.0.0.0"]
