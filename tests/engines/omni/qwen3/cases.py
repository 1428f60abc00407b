"""Conversations that the Qwen3 tests share."""

from itertools import permutations

from omni_demo.conversation import Turn
from tests.engines.omni.inputs import asking, clip, picture, sound

PERSONA = "Talk like a pirate."
SEEN_AND_HEARD = {"picture": picture(), "sound": sound(), "sounding": clip(4, sound_seed=5)}

# What transformers' `generate` can express.
CASES = {
    "text": asking(),
    **{name: asking(media) for name, media in SEEN_AND_HEARD.items()},
    "silent": asking(clip(3)),
    **{
        "+".join(order): asking(*map(SEEN_AND_HEARD.get, order))
        for order in permutations(SEEN_AND_HEARD)
    },
    "silent+sound+picture": asking(clip(3), sound(), picture()),
    "frames far apart": asking(clip(6, seconds=31, frames=7, sound_seed=7)),
    "one frame": asking(clip(8, seconds=0.2, frames=1, sound_seed=9)),
    "sound alone": asking(sound(10), text=""),
    "a window and a bit": asking(sound(11, seconds=40.4)),
    "three turns": asking(clip(12, sound_seed=13))
    .then(Turn.reply("A kite."))
    .then(Turn.question("Sure?"))
    .then(Turn.reply("Yes."))
    .then(Turn.question("And this?", [picture(14)])),
}
# What it cannot.
MIXED = {
    "silent+sounding+sound": asking(clip(3), clip(4, sound_seed=5), sound()),
    "sound+sounding+picture+silent": asking(sound(), clip(4, 3.3, 7, 5), picture(), clip(3)),
}
