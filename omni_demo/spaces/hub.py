"""Create or update a Space, with huggingface_hub."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from huggingface_hub import (
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    SpaceHardware,
    get_token,
)
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RepositoryNotFoundError
from huggingface_hub.utils import validate_repo_id

from omni_demo.errors import InputError, OmniError
from omni_demo.spaces.contents import Contents

HARDWARE = [kind.value for kind in SpaceHardware]
ZERO_GPU = SpaceHardware.ZERO_A10G.value
FREE = ("cpu-basic", ZERO_GPU)
SECRETS = ("OMNI_AUTH", "OMNI_API_KEY")
SLEEP_MINUTES = 30  # unless told, paid hardware runs, and is billed, for good
LIST = "deployed-files.json"  # what the last deploy uploaded, and so what the next may delete
# With no list, only what nobody else would have put there: modules, and generated galleries.
_OURS_BY_NAME = re.compile(r"omni_demo/.*\.py|presets/\d{3}\.yaml|assets/own/\d+/[^/]+")
_IN_A_NEW_SPACE = {".gitattributes", "README.md"}
_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write to the Space."
_ADVICE_BY_STATUS = {
    401: _LOG_IN,
    402: "A Docker Space needs a paid plan, and paid hardware needs a payment method too. "
    f"A free account can have two Spaces with --hardware {ZERO_GPU}.",
    403: _LOG_IN,
    429: "The hub has had too many requests from you. Wait a few minutes, and deploy again.",
}

Say = Callable[[str], None]


def check_target(space: str, hardware: str | None) -> None:
    if space.count("/") != 1:
        raise InputError(f"{space}: name the Space as USER/SPACE.")
    try:
        validate_repo_id(space)
    except HFValidationError as error:
        raise InputError(str(error)) from error
    if hardware is not None and hardware not in HARDWARE:
        raise InputError(f"{hardware}: no such hardware. Choose from {', '.join(HARDWARE)}.")


def look_up(space: str) -> tuple[str, dict[str, str]]:
    """A Space's hardware and variables, or those that a new one would have."""
    hub = _logged_in()
    with _trying_to(f"look up {space}"):
        if not hub.repo_exists(space, repo_type="space"):
            return FREE[0], {}
        runtime, variables = hub.get_space_runtime(space), hub.get_space_variables(space)
    hardware = runtime.requested_hardware or runtime.hardware or FREE[0]
    return hardware, {name: variable.value for name, variable in variables.items()}


def is_open_to_all(model: str) -> bool:
    """Whether a Space can download it with no token."""
    with _trying_to(f"look up {model}"), suppress(RepositoryNotFoundError):
        return not HfApi(token=False).model_info(model).gated
    return False


def publish(
    space: str,
    files: Contents,
    say: Say,
    *,
    hardware: str | None,
    public: bool,
    private: bool,
    outdated_variables: Iterable[str],
) -> str:
    """Make the Space hold `files`, in one commit. Returns its address."""
    hub = _logged_in()
    with _trying_to(f"create {space}"):
        url = hub.create_repo(  # a Space that exists keeps its own settings
            space,
            repo_type="space",
            space_sdk="docker" if "Dockerfile" in files else "gradio",
            private=not public,
            space_hardware=SpaceHardware(hardware) if hardware else None,
            space_sleep_time=60 * SLEEP_MINUTES if _is_paid(hardware) else None,
            exist_ok=True,
        )
        present = set(hub.list_repo_files(space, repo_type="space"))
    if present - _IN_A_NEW_SPACE and "omni_demo/__init__.py" not in present:
        raise InputError(f"{space} holds another app, which this would overwrite. Use a new name.")

    # Before the upload, so that the app never runs without them.
    with _trying_to(f"set who may use {space}"):
        if private:
            hub.update_repo_settings(space, repo_type="space", private=True)
        _guard(hub, space, public, say)

    with _trying_to(f"read {LIST} in {space}"):
        outdated = sorted(_deployed_earlier(hub, space, present) - files.keys())
    for place in outdated:
        say(f"Removing {place}")
    operations: list[CommitOperationAdd | CommitOperationDelete] = [
        *(CommitOperationAdd(place, content) for place, content in files.items()),
        CommitOperationAdd(LIST, json.dumps(sorted(files), indent=0).encode()),
        *map(CommitOperationDelete, outdated),
    ]
    with _trying_to(f"upload to {space}"):
        hub.create_commit(space, operations, repo_type="space", commit_message="Deploy Omni Demo")
    for name in outdated_variables:
        say(f"Removing the Space's variable {name}, which would outrank what you have named.")
        with _trying_to(f"remove {name} from {space}, though its files are uploaded"):
            hub.delete_space_variable(space, name)
    if hardware or LIST not in present:  # else it stays as its owner has set it since
        with _trying_to(f"set the hardware of {space}, though its files are uploaded"):
            _set_hardware(hub, space, hardware, say)
    return str(url)


def _logged_in() -> HfApi:
    if not (token := get_token()):
        raise InputError(f"There is no Hugging Face token. {_LOG_IN}")
    return HfApi(token=token)


def _guard(hub: HfApi, space: str, asked_public: bool, say: Say) -> None:
    """Give a Space that strangers can reach, or are meant to, this shell's sign-in and key."""
    info = hub.space_info(space)
    visibility = info.visibility or ("private" if info.private else "public")
    say(f"{space} is {visibility}.")
    if visibility == "private":
        if not asked_public:
            return
        say("--public is for a new Space. Open this one, with its history, in its settings.")
    stored = set(hub.get_space_secrets(space))
    for name in SECRETS:
        if (value := os.environ.get(name)) and (asked_public or name not in stored):
            hub.add_space_secret(space, name, value)
            stored.add(name)
            say(f"It has your {name} as a secret.")
    if stored.isdisjoint(SECRETS):
        say("It asks for no sign-in or key. To change that, set OMNI_AUTH and deploy again.")


def _deployed_earlier(hub: HfApi, space: str, present: set[str]) -> set[str]:
    if LIST not in present:
        return set(filter(_OURS_BY_NAME.fullmatch, present))
    with tempfile.TemporaryDirectory() as cache:
        listed = hub.hf_hub_download(space, LIST, repo_type="space", cache_dir=cache)
        return present.intersection(json.loads(Path(listed).read_bytes()))


def _set_hardware(hub: HfApi, space: str, hardware: str | None, say: Say) -> None:
    runtime = hub.get_space_runtime(space)
    was_paid = _is_paid(runtime.requested_hardware or runtime.hardware)
    chosen_s = runtime.sleep_time or 0  # on the basic CPU, it is the hub's 48 hours
    sleep_s = chosen_s if was_paid and chosen_s > 0 else 60 * SLEEP_MINUTES
    is_paid = _is_paid(hardware) if hardware else was_paid
    if hardware:
        hub.request_space_hardware(
            space, SpaceHardware(hardware), sleep_time=sleep_s if is_paid else None
        )
    elif is_paid:
        hub.set_space_sleep_time(space, sleep_s)
    if is_paid:
        say(f"It is billed while it runs, and sleeps after {sleep_s // 60} idle minutes.")


def _is_paid(hardware: str | None) -> bool:
    return hardware not in (None, *FREE)


@contextmanager
def _trying_to(action: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client, its HTTP library and Xet share no base class
        raise OmniError(f"Could not {action}: {' '.join(_cause(error).split())}") from error


def _cause(error: BaseException) -> str:
    if isinstance(error, HfHubHTTPError):
        words = error.server_message or error.response.reason_phrase
        advice = _ADVICE_BY_STATUS.get(error.response.status_code, "")
        return f"{words.rstrip('.')}. {advice}"
    if error.__cause__:
        return _cause(error.__cause__)
    return f"{(str(error) or type(error).__name__).rstrip('.')}."
