"""How requests and events travel: as bytes, with their media apart, in Ray's object store."""

import io
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any

import cachetools
import ray

from omni_demo.media import Media, decoded_bytes
from omni_demo.media.reader import CACHE_BYTES

MediaStore = Callable[[Media], ray.ObjectRef]


def serialize(value: object, media: Sequence[Media]) -> bytes:
    """Each of `media` is written as its place in that list, which both ends hold."""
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


def media_store() -> MediaStore:
    """Puts media in Ray's object store, once. A node then fetches each once, and shares it."""

    @cachetools.cached(
        cachetools.LRUCache(CACHE_BYTES, getsizeof=lambda entry: entry[1]),
        key=lambda media: (media.digest, media.name, media.notices),
        condition=threading.Condition(),
    )
    def put(media: Media) -> tuple[ray.ObjectRef, int]:
        return ray.put(media), decoded_bytes(media)

    return lambda media: put(media)[0]
