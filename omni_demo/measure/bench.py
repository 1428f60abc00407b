"""`omni-demo bench`: the rows that a profile's engine has."""

from omni_demo.engines.protocol import Progress
from omni_demo.errors import InputError
from omni_demo.measure.rows import Row
from omni_demo.profiles import CascadeProfile, OmniProfile, Profile


def rows(profile: Profile, progress: Progress, with_code2wav: bool = True) -> list[Row]:
    if isinstance(profile, CascadeProfile):
        from omni_demo.measure import cascade

        progress("Timing the engine and plain transformers", None)
        return cascade.rows(profile)
    if not isinstance(profile, OmniProfile):
        raise InputError(
            f"There is no benchmark for the {profile.engine} engine. "
            "`omni-demo check` reports its time to first sound and its real-time factor."
        )
    from omni_demo.measure import code2wav, omni

    measured = omni.rows(profile, progress)
    if not with_code2wav:
        return measured
    progress("Timing code2wav at real size, which takes minutes with no GPU", None)
    options = profile.code2wav
    return measured + code2wav.rows(options.solver, options.steps, options.dtype)
