"""Requests and events as bytes, with the media left out: both ends hold those already."""

import io
import pickle
from collections.abc import Sequence
from typing import Any

from omni_demo.media import Media


def serialize(value: object, media: Sequence[Media]) -> bytes:
    places = {id(item): place for place, item in enumerate(media)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: object) -> int | None:
            return places.get(id(item))

    data = io.BytesIO()
    Pickler(data).dump(value)
    return data.getvalue()


def deserialize(data: bytes, media: Sequence[Media]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Media:
            return media[place]

    return Unpickler(io.BytesIO(data)).load()
