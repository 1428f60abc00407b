"""Put the replicas on Ray Serve, and take them off again."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import ray
from ray import serve

from omni_demo.engines.cluster.client import ReplicaClient
from omni_demo.engines.cluster.replica import Replica
from omni_demo.engines.cluster.serialization import media_store
from omni_demo.engines.protocol import Engine, Progress
from omni_demo.errors import EngineError
from omni_demo.profiles import CascadeProfile, Profile


@contextmanager
def deployed(
    load: Callable[[Progress], Engine], replicas: int, gpus_each: int
) -> Iterator[list[ReplicaClient]]:
    """Each replica is an application of its own, which lets us choose the one that answers."""
    deployment = serve.deployment(Replica).options(
        ray_actor_options={"num_cpus": 0, "num_gpus": gpus_each},
        max_ongoing_requests=1000,  # the engine has its own queue, and its own refusal
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=3,
        logging_config={"log_level": "ERROR", "enable_access_log": False},
    )
    prefix = f"omni-demo-{secrets.token_hex(4)}"
    targets = [
        serve.RunTarget(deployment.bind(load), f"{prefix}-{number}", route_prefix=None)
        for number in range(replicas)
    ]
    with ExitStack() as undo:
        undo.callback(_delete, [target.name for target in targets])
        try:
            handles = serve.run_many(targets)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise EngineError(
                f"Ray could not start a replica ({cause}). Is omni-demo installed on every node?"
            ) from error
        store = media_store()
        clients = [ReplicaClient(handle, store) for handle in handles]
        for client in clients:
            undo.callback(client.close)
        yield clients


def _delete(applications: list[str]) -> None:
    """All at once, and then wait: a cluster may take half a minute to drain each."""
    for blocking in (False, True):
        for name in applications:
            serve.delete(name, _blocking=blocking)


def placed(profile: Profile, replicas: int) -> tuple[Profile, int]:
    """The profile as the replicas run it, and the GPUs that each is given."""
    device = profile.device if isinstance(profile, CascadeProfile) else "cuda"
    if device in ("cpu", "mps") or not ray.cluster_resources().get("GPU"):
        return profile, 0  # a profile that needs one says so as it loads
    if (free := int(ray.available_resources().get("GPU", 0))) >= replicas:
        return profile, 1
    if device == "auto":  # Ray hides no GPU from those that ask for none: all would take the first
        return profile.model_copy(update={"device": "cpu"}), 0
    raise EngineError(f"{replicas} replicas need a GPU each, and Ray has {free} free.")
