import errno
import os
import signal
import subprocess
import sys

import pytest
import yaml
from huggingface_hub import hf_hub_download

from omni_demo.engines.download import _advice, fetch
from omni_demo.errors import EngineError
from omni_demo.profiles import BUILT_IN
from tests.engines.hub import etag, local_hub
from tests.web.servers import eventually

WEIGHTS = "model.safetensors"
FILES = {"config.json": b"{}", WEIGHTS: bytes(35_000_000), "other.md": b"not asked for"}
PATTERNS = ["*.json", "*.safetensors"]


def quiet(step, share):
    pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with local_hub(monkeypatch, tmp_path / "hf") as hub:
        hub.push("our/model", FILES)
        yield hub


def test_a_folder_is_used_as_it_is(tmp_path):
    assert fetch(str(tmp_path), PATTERNS, quiet) == tmp_path


def test_a_download_reports_its_bytes_prints_nothing_and_is_done_once(hub, capfd):
    shares = []
    folder = fetch("our/model", PATTERNS, lambda step, share: shares.append(share))
    assert sorted(path.name for path in folder.iterdir()) == ["config.json", WEIGHTS]
    known = [share for share in shares if share is not None]
    assert known == sorted(known) and known[-1] == 1
    assert any(0.2 < share < 0.9 for share in known)
    assert capfd.readouterr() == ("", "")
    assert not [agent for agent in hub.agents if "torch" in agent]  # a part of its telemetry

    hub.requests.clear()
    assert fetch("our/model", PATTERNS, quiet) == folder
    assert hub.requests == []


def test_a_failed_download_says_what_to_do_and_the_next_start_finishes_it(hub):
    hub.refusals[WEIGHTS] = 403
    with pytest.raises(EngineError, match=r"^Could not download our/model: .*start again.*$"):
        fetch("our/model", PATTERNS, quiet)
    hub.refusals.clear()
    hub.requests.clear()
    assert (fetch("our/model", PATTERNS, quiet) / WEIGHTS).stat().st_size == 35_000_000
    assert not any(verb == "GET" and "config.json" in path for verb, path in hub.requests)


def test_a_part_of_the_model_in_the_cache_is_not_taken_for_the_whole(hub):
    hf_hub_download("our/model", "config.json", endpoint=hub.address, token=False)
    (fetch("our/model", PATTERNS, quiet) / WEIGHTS).unlink()
    assert (fetch("our/model", PATTERNS, quiet) / WEIGHTS).exists()


@pytest.mark.parametrize("source", ["no/such-model", "../no/such/folder"])
def test_a_wrong_name_is_named(hub, source):
    with pytest.raises(EngineError, match=f"{source}: it is neither a folder nor a model"):
        fetch(source, PATTERNS, quiet)


@pytest.mark.parametrize(("status", "advice"), [(402, "plan and billing"), (429, "Wait a few")])
def test_the_hubs_own_refusals_are_not_blamed_on_the_network(hub, status, advice):
    hub.refusals["main"] = status
    with pytest.raises(EngineError, match=advice) as refusal:
        fetch("our/model", PATTERNS, quiet)
    assert "network" not in str(refusal.value)


def test_a_model_too_large_for_the_disk_is_refused_before_any_file_is_fetched(hub):
    hub.claimed_sizes[WEIGHTS] = 10**18
    with pytest.raises(EngineError, match=r"^.*needs 1.00EB more, .* free\. .*set HF_HOME.*$"):
        fetch("our/model", PATTERNS, quiet)
    assert not any(verb == "GET" and "/resolve/" in path for verb, path in hub.requests)


def test_files_that_are_already_cached_need_no_room(hub):
    hf_hub_download("our/model", WEIGHTS, endpoint=hub.address, token=False)
    hub.claimed_sizes[WEIGHTS] = 10**18
    assert (fetch("our/model", PATTERNS, quiet) / "config.json").exists()


def test_a_full_disk_says_how_to_use_another():
    assert "is full. Free some space, or set HF_HOME" in _advice(OSError(errno.ENOSPC, "Full"))


@pytest.mark.parametrize(
    ("command", "number"),
    [
        (["ask", "Hi"], signal.SIGINT),
        pytest.param(["ask", "Hi"], signal.SIGHUP, marks=pytest.mark.slow),
        pytest.param(["check"], signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param(["serve", "--port=0"], signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_a_stopped_command_removes_its_partial_files_and_no_others(hub, tmp_path, command, number):
    hub.stalls = WEIGHTS
    theirs = hub.cache / f"models--our--model/blobs/{etag(FILES[WEIGHTS])}.0123abcd.incomplete"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    profile = yaml.safe_load(BUILT_IN["cpu"].read_bytes())
    profile |= {"listener": "our/model", "writer": "our/model", "text_only": True}
    (tmp_path / "ours.yaml").write_text(yaml.safe_dump(profile))

    script = "from omni_demo.cli import main; main()"
    arguments = [sys.executable, "-c", script, *command, "--model=ours.yaml"]
    with subprocess.Popen(arguments, cwd=tmp_path, process_group=0) as process:
        try:
            eventually(lambda: hub.stalled.is_set() or process.poll() is not None, 120)
            assert len(list(theirs.parent.glob(f"{etag(FILES[WEIGHTS])}.*.incomplete"))) == 2
            os.killpg(process.pid, number)
            process.wait(60)
        finally:
            process.kill()
    eventually(lambda: list(hub.cache.rglob("*.incomplete")) == [theirs])
