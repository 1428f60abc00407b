"""The site file (`--site`): whose demo this is, and which galleries it shows."""

from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from PIL import Image
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, ValidationInfo

from omni_demo.errors import InputError
from omni_demo.presets import BUILT_IN_GALLERIES, SHIPPED_GALLERIES
from omni_demo.yaml_files import Entry, File, Words, describe, one_or_many, path_meant, read_mapping

BUILT_IN_BY_NAME = {path.stem.partition("-")[2]: path for path in SHIPPED_GALLERIES}
LOGO_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "AVIF")  # what browsers show, besides SVG
MAX_PERSONA_CHARACTERS = 4000


def _shown_by_browsers(logo: Path) -> Path:
    if logo.suffix.lower() != ".svg":
        try:
            Image.open(logo, formats=LOGO_FORMATS).close()
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"{logo.name} is not an SVG, PNG, JPEG, WebP, GIF or AVIF") from error
    return logo


def _safe_to_link(address: str) -> str:
    """A `javascript:` address would run in the page."""
    if urlsplit(address).scheme not in ("https", "http", "mailto"):
        raise ValueError("must start with https://, http:// or mailto:")
    return address


def _gallery_named(name: object, info: ValidationInfo) -> Path:
    """A built-in gallery's name, or the path of a gallery or of a folder of them."""
    path = BUILT_IN_BY_NAME.get(str(name).lower()) or path_meant(name, info)
    if not (name and path.exists()):
        raise ValueError(
            f"there is no file or folder {str(path)!r}. The built-in galleries are "
            f"{', '.join(BUILT_IN_BY_NAME)}, and [] shows none"
        )
    return path.resolve()


_Address = Annotated[Words, AfterValidator(_safe_to_link)]
_Galleries = Annotated[Path, BeforeValidator(_gallery_named)]


class SiteFile(Entry):
    """Every key may be left out. Its words are plain text, never HTML."""

    title: Words = "Omni Demo"
    description: str = ""
    logo: Annotated[File, AfterValidator(_shown_by_browsers)] | None = None
    links: dict[Words, _Address] = Field(default_factory=dict)  # by label
    # What the page's Settings start with.
    persona: str = Field(default="", max_length=MAX_PERSONA_CHARACTERS)
    voice: Words | None = None
    # In order, as `load_galleries` takes them.
    galleries: Annotated[tuple[_Galleries, ...], one_or_many] = (BUILT_IN_GALLERIES,)


def load_site(path: Path | None) -> SiteFile:
    """With no file, Omni Demo's own."""
    if path is None:
        return SiteFile()
    content = read_mapping(path := path.expanduser(), as_text=True)
    if content.pop("format", None) != "1":
        raise InputError(f"{path}: format: this version reads site files with `format: 1`.")
    try:
        return SiteFile.model_validate(content, context={"folder": path.parent})
    except ValidationError as error:
        raise InputError(f"{path}: {describe(error)}.") from error
