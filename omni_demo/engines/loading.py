"""From a profile to a running engine."""

from omni_demo.engines.protocol import Engine, Progress, no_progress
from omni_demo.errors import EngineError
from omni_demo.hosts.gpu import on_zero_gpu
from omni_demo.profiles import CascadeProfile, GraniteProfile, OmniProfile, Profile, RemoteProfile


def load_engine(profile: Profile, progress: Progress = no_progress) -> Engine:
    """Download, load and warm up the profile's models. Blocks until the engine can answer."""
    # Imported here, so that only the chosen engine's libraries are loaded.
    match profile:
        case OmniProfile() if on_zero_gpu():
            from omni_demo.engines.omni.zero_gpu import ZeroGpuEngine

            return ZeroGpuEngine(profile, progress)
        case _ if on_zero_gpu():  # the Space would be stopped for having no use for its GPU
            raise EngineError(f"{profile.title} cannot run here: ZeroGPU runs only Qwen2.5-Omni.")
        case CascadeProfile():
            from omni_demo.engines.cascade.engine import CascadeEngine

            return CascadeEngine(profile, progress)
        case OmniProfile():
            from omni_demo.engines.omni.engine import OmniEngine

            engine = OmniEngine(profile, progress)
            engine.start(progress)
            return engine
        case GraniteProfile():
            from omni_demo.engines.granite.engine import GraniteEngine

            return GraniteEngine(profile, progress)
        case RemoteProfile():
            from omni_demo.engines.remote.engine import RemoteEngine

            return RemoteEngine(profile, progress)
