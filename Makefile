# Each target builds what it needs in .venv on first use. Pass options as ARGS="--port 8000".

PYTHON ?= python3
BIN := .venv/bin
UV := $(or $(shell command -v uv),$(BIN)/uv)
GPU := $(shell nvidia-smi -L 2>/dev/null | grep -m1 '^GPU')
ROOT_ON_DEBIAN := [ "$$(id -u)" = 0 ] && grep -qsx ID=debian /etc/os-release
APT_INSTALL := apt-get update -qq && apt-get install -y -qq
# Where Python may not write bytecode, each start would otherwise compile torch, vLLM and Ray anew.
INSTALL := $(UV) pip install --compile-bytecode --python $(BIN)/python --editable
WITHOUT_VLLM := echo "vLLM did not install, so the GPU will use the torch host." \
	"To try vLLM again, remove .venv/run-installed." >&2
# Where the hub does not serve Smart Turn, its makers' wheel does. Only the model in it is used.
SMART_TURN := $(BIN)/hf download pipecat-ai/smart-turn-v3 smart-turn-v3.2-cpu.onnx >/dev/null 2>&1 \
	|| $(UV) pip install --quiet --python $(BIN)/python --no-deps --target .venv/pipecat pipecat-ai==1.19.0
# Two processes, between which tests/conftest.py divides the tests. ARGS="-n 0" runs one.
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup

# Where torch 2.13 has a wheel, which is where every other dependency has one too.
define REFUSE_UNSUPPORTED
import platform, sys
def numbers(version): return tuple(int(part) for part in version.split(".")[:2] if part)
python, system, machine = platform.python_version(), platform.system(), platform.machine()
if not (3, 11) <= numbers(python) <= (3, 14):
    sys.exit(f"Omni Demo needs Python 3.11 to 3.14, and this is {python}. "
             "Name another, as in: make run PYTHON=python3.13")
release = platform.mac_ver()[0] if system == "Darwin" else platform.libc_ver()[1]
oldest = {"Linux x86_64": (2, 28), "Linux aarch64": (2, 28), "Darwin arm64": (14,)}
if numbers(release) < oldest.get(f"{system} {machine}", (999,)):
    sys.exit("Omni Demo installs on Linux with glibc 2.28 or later (x86-64 or ARM), and on "
             f"macOS 14 or later on Apple silicon. This Python is on {platform.platform()}.")
endef

.PHONY: run test test-slow test-release setup lint browser nginx requirements

run: .venv/run-installed
	$(BIN)/omni-demo serve $(ARGS)

test: lint setup
	$(PYTEST) -m "not slow and not release" $(ARGS)

test-slow: setup
	$(PYTEST) -m "slow and not release" $(ARGS)

test-release: setup
	@for name in firefox webkit; do $(BIN)/playwright install $$name \
		|| echo "Playwright could not install $$name, so its test may be skipped." >&2; done
	$(BIN)/pytest -m release $(ARGS)

setup: .venv/test-installed browser nginx

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The page's tests drive the Chromium on PATH, or else Playwright's own.
browser: .venv/test-installed
	@if command -v chromium >/dev/null; then :; \
	elif $(ROOT_ON_DEBIAN); then $(APT_INSTALL) chromium; \
	else $(BIN)/playwright install chromium; fi

# The page is also tested behind a real proxy.
nginx:
	@if PATH="$$PATH:/usr/sbin" command -v nginx >/dev/null; then :; \
	elif $(ROOT_ON_DEBIAN); then $(APT_INSTALL) nginx-light; \
	else echo "nginx is not installed, so the tests behind a proxy will be skipped." >&2; fi

# The pinned GPU set that the Dockerfile installs.
requirements: | .venv/pyvenv.cfg
	$(UV) pip compile --quiet pyproject.toml --extra gpu --python-version 3.11 \
		--python-platform x86_64-manylinux_2_36 --no-annotate --no-header -o requirements.txt

.venv/pyvenv.cfg: export SCRIPT := $(REFUSE_UNSUPPORTED)
.venv/pyvenv.cfg:
	@$(PYTHON) -c "$$SCRIPT"
ifeq ($(UV),$(BIN)/uv)
	$(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv || { rm -rf .venv; exit 1; }
else
	$(UV) venv --python $(PYTHON) .venv
endif

.venv/run-installed: pyproject.toml | .venv/pyvenv.cfg
	$(if $(GPU),$(INSTALL) '.[gpu]' || { $(WITHOUT_VLLM); $(INSTALL) .; },$(INSTALL) .)
	@-$(SMART_TURN)
	@touch $@

.venv/test-installed: pyproject.toml | .venv/pyvenv.cfg
	$(INSTALL) '.[test,cluster,zero-gpu,$(if $(GPU),gpu,vllm-cpu)]'
	@$(SMART_TURN)
	@touch $@
