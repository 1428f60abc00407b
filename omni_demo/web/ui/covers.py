"""The pictures on the presets' cards, made from the presets' own files."""

import io
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

from omni_demo.errors import InputError
from omni_demo.media import Document, Sound
from omni_demo.web.decoding import Decoder, Read
from omni_demo.web.failures import broken_preset
from omni_demo.web.site import Site
from omni_demo.web.ui.attachments import still, write_thumbnail
from omni_demo.web.ui.inside import levels
from omni_demo.web.ui.markup import render


def cover_routes(site: Site) -> APIRouter:
    router = APIRouter()
    drawn: dict[Path, tuple[bytes, str]] = {}  # bounded by the galleries' files
    decoder = Decoder(site.reader)  # its own, so that covers wait for no upload and delay none

    @router.get("/cover")
    async def cover(preset: str, file: int) -> Response:
        try:
            shown = site.presets[preset]
            if (path := shown.cover or shown.files[file]) not in drawn:
                drawn[path] = await decoder.in_turn(_draw, path)
        except LookupError:
            raise HTTPException(404) from None
        except InputError as error:
            raise HTTPException(422, broken_preset(preset, error)) from None
        content, media_type = drawn[path]
        return Response(content, media_type=media_type)

    return router


def _draw(read: Read, path: Path) -> tuple[bytes, str]:
    media = read(path, path.name)
    if isinstance(media, Sound):
        return render("sound_cover", levels=levels(media.samples, 24)).encode(), "image/svg+xml"
    if isinstance(media, Document):
        return render("document_cover").encode(), "image/svg+xml"
    picture = io.BytesIO()
    write_thumbnail(picture, still(media), side=480)
    return picture.getvalue(), "image/jpeg"
