"""A sound or video file becomes a Sound or a Clip."""

from functools import partial
from typing import BinaryIO

from omni_demo.errors import InputError
from omni_demo.media.forms import SAMPLE_RATE, SOUND_BYTES_PER_SECOND, Clip, Plan, Sound
from omni_demo.media.limits import (
    DAMAGED,
    UNREADABLE,
    Budget,
    Limits,
    SelectiveBudget,
    check_length,
)
from omni_demo.media.sampling import fitted, on_key_frames, sample_times
from omni_demo.media.sound import SoundTrack
from omni_demo.media.survey import Survey, survey
from omni_demo.media.video import VideoTrack

SHORTEST_CLIP_SECONDS = 0.04  # a lone frame may have no duration
DECODER_BYTES_PER_PIXEL = 48  # a video decoder holds about 16 frames, of up to 3 bytes a pixel


def plan_recording(file: BinaryIO, budget: Budget, limits: Limits) -> Plan:
    found = survey(file, limits)
    pixels = found.videos[0].pixels if found.videos else 0
    _, seconds = _span(found)
    check_length(seconds, limits)
    frame_bytes = 3 * min(pixels, budget.frame_pixels)
    frames = min(len(sample_times(seconds, budget)), budget.max_frames)
    sound_bytes = round(seconds * SOUND_BYTES_PER_SECOND) if found.sounds else 0
    return Plan(
        partial(decode_recording, found=found, budget=budget, limits=limits),
        decoded_bytes=frames * frame_bytes + sound_bytes,
        working_bytes=DECODER_BYTES_PER_PIXEL * pixels,
        own_bytes=sum(track.packet_starts.nbytes for track in found.videos + found.sounds),
        is_recording=True,
    )


def _span(found: Survey) -> tuple[float, float]:
    """The second of the first picture or sound, and the length from there to the last."""
    tracks = found.videos[:1] + found.sounds
    origin = min((track.start for track in tracks), default=0)
    end = max((track.end for track in tracks), default=0)
    return origin, round(max(end - origin, SHORTEST_CLIP_SECONDS) * SAMPLE_RATE) / SAMPLE_RATE


def decode_recording(file: BinaryIO, found: Survey, budget: Budget, limits: Limits) -> Sound | Clip:
    if found.videos and (clip := _decode_clip(file, found, budget, limits)):
        return clip
    sound = _decode_sound(file, found, limits, origin=None)
    if sound and sound.seconds:
        damaged = sound.damaged or bool(found.videos)
        return Sound("", sound.finish(sound.seconds), _notices(found, damaged))
    if found.undecodable:
        raise InputError(f"its {' and '.join(found.undecodable)} codec is not supported.")
    if found.damaged or found.videos or (sound and sound.damaged):
        raise InputError(UNREADABLE)
    raise InputError("no sound or picture can be read from it: it is damaged, or was saved empty.")


def _decode_clip(file: BinaryIO, found: Survey, budget: Budget, limits: Limits) -> Clip | None:
    """None if no frame can be decoded."""
    track, (origin, seconds) = found.videos[0], _span(found)
    times = sample_times(seconds, budget)
    moments = [origin + time for time in times]  # on the file's clock
    if isinstance(budget, SelectiveBudget):
        keys = track.packet_starts[track.key_packets]
        moments = on_key_frames(moments, keys[keys >= track.start])
        times = tuple(round(moment - origin, 6) for moment in moments)
    video = VideoTrack(file, track, moments, budget.frame_pixels)
    if not video.frames:
        return None
    # After the frames, so that a long soundtrack and the video decoder are not in memory together.
    sound = _decode_sound(file, found, limits, origin)
    notices = _notices(found, video.damaged or bool(sound and sound.damaged))
    soundtrack = Sound("", sound.finish(seconds), notices) if sound and not sound.silent else None
    clip = Clip("", video.frames, times, seconds, *video.size, soundtrack, notices)
    return fitted(clip, budget)


def _decode_sound(
    file: BinaryIO, found: Survey, limits: Limits, origin: float | None
) -> SoundTrack | None:
    """The best track that is not silent: screen recorders often leave their first one empty."""
    sound = None
    for track in found.sounds:
        sound = SoundTrack(file, track, limits, origin)
        if not sound.silent:
            break
    return sound


def _notices(found: Survey, damaged: bool) -> tuple[str, ...]:
    notices = [DAMAGED] if damaged or found.damaged else []
    for kind in found.undecodable:
        notices.append(f"its {kind} was left out, because the codec is not supported.")
    for kind, tracks in (("video", found.videos), ("sound", found.sounds)):
        if len(tracks) > 1:
            notices.append(f"it has {len(tracks)} {kind} tracks, and only one was used.")
    return tuple(notices)
