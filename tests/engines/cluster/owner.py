"""Someone else's Ray, on loopback, where Serve has not been started.

It prints its address, and then answers each line of its input with the state of Serve, as JSON.
"""

import json
import sys

from omni_demo.engines.cluster.runtime import init_ray, make_private

if __name__ == "__main__":
    make_private()
    init_ray(None)

    import ray
    from ray import serve

    answers, sys.stdout = sys.stdout, sys.stderr  # Ray prints its workers' logs
    print(ray.get_runtime_context().gcs_address, file=answers, flush=True)
    for _ in sys.stdin:
        status = serve.status()
        state = {"applications": list(status.applications), "proxies": len(status.proxies)}
        print(json.dumps(state), file=answers, flush=True)
    ray.shutdown(wait_for_processes=True)
