"""Clips as H.264 and AAC in MP4, the one form that every browser plays."""

from pathlib import Path

import av

from .drawing import draw
from .sounds import SAMPLE_RATE, Samples

FRAME_SIZE = (640, 480)
FRAMES_PER_SECOND = 24


def write_clip(path: Path, scene: str, soundtrack: Samples) -> None:
    """The scene is drawn at each `second` for as long as the soundtrack lasts."""
    with av.open(path, "w", options={"movflags": "faststart"}) as clip:
        video = clip.add_stream("libx264", FRAMES_PER_SECOND, {"crf": "22", "profile": "main"})
        video.codec_context.width, video.codec_context.height = FRAME_SIZE
        video.codec_context.pix_fmt = "yuv420p"
        audio = clip.add_stream("aac", SAMPLE_RATE, layout="mono", bit_rate=48_000)

        for index in range(round(len(soundtrack) / SAMPLE_RATE * FRAMES_PER_SECOND)):
            picture = draw(scene, FRAME_SIZE, second=index / FRAMES_PER_SECOND)
            clip.mux(video.encode(av.VideoFrame.from_image(picture)))
        clip.mux(video.encode(None))

        sound = av.AudioFrame.from_ndarray(soundtrack[None], format="fltp", layout="mono")
        sound.sample_rate, sound.pts = SAMPLE_RATE, 0
        clip.mux(audio.encode(sound))
        clip.mux(audio.encode(None))
