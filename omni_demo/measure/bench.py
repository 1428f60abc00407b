"""`omni-demo bench`: the rows that a profile's engine has."""

from omni_demo.engines.protocol import Progress
from omni_demo.errors import InputError
from omni_demo.hosts.machine import check_machine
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
    from omni_demo.engines.omni.families import open_checkpoint
    from omni_demo.engines.omni.sources import QWEN3
    from omni_demo.measure import code2wav, omni, qwen3_speech

    check_machine(profile)  # before anything is fetched
    is_qwen3 = open_checkpoint(profile, progress).sources.family == QWEN3
    measured = (omni.qwen3_rows if is_qwen3 else omni.rows)(profile, progress)
    if not with_code2wav:
        return measured
    if is_qwen3:
        progress("Timing code2wav at real size", None)
        return [*measured, qwen3_speech.code2wav_row(profile.code2wav.dtype)]
    progress("Timing code2wav at real size, which takes minutes with no GPU", None)
    options = profile.code2wav
    return measured + code2wav.rows(options.solver, options.steps, options.dtype)
