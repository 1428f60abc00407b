"""A text file or a PDF becomes a Document."""

import codecs
import io
import math
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import BinaryIO

import chardet
import numpy as np
import pypdfium2 as pdfium
from pypdfium2 import raw

from omni_demo.errors import InputError
from omni_demo.media import pdf_page
from omni_demo.media.cancelling import CancellableSemaphore, stop_if_cancelled
from omni_demo.media.forms import Document, Picture, Plan
from omni_demo.media.limits import DAMAGED, UNREADABLE, Budget, Limits
from omni_demo.media.reading_order import Phrase, box_sides
from omni_demo.media.sampling import MOST_SCREENS, as_picture, legible_size

# Text under such a name is a failed download, a drawing or a playlist, and not what was meant.
NOT_TEXT = re.compile(
    r"\.(jpe?g|a?png|gif|webp|hei[cf]|avif|tiff?|bmp|ico|jp2|p[bgpn]m|psd|svg|e?ps|pdf"
    r"|wav|flac|mp[234]|m4[av]|aac|og[agv]|opus|amr|aiff?|caf|ac3|wm[av]"
    r"|mov|3gp|webm|mk[av]|avi|mpe?g|m2?ts|flv|y4m|m3u8?|pls|ffconcat)",
    re.IGNORECASE,
)
# What editors and spreadsheets save. Given more, even cp1250, chardet misreads a lone £ or €.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *("cp1252", "cp1251", "cp932", "gb18030", "cp949"),
)
# Logs and old printouts hold these, which chardet would take for signs of a binary file.
CONTROLS_AS_SPACES = bytes.maketrans(b"\a\b\v\f\x1a\x1b", b" " * 6)
UNPRINTED = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\a\x1a]")  # colours, the bell and Ctrl-Z
BYTES_PER_CHARACTER = 4  # at most
SCAN_CHARACTERS = 100  # a page with fewer may be a scan with a stamp or a page number
SCAN_TEXT_SHARE = 0.1  # and so may one whose text would cover less than this of its pictures
SCAN_SCALE = 300 / 72  # at most: a PDF's unit is a 72nd of an inch

_pdfium = CancellableSemaphore(1)  # the library is not thread-safe


def may_be_text(name: str) -> bool:
    """Text has no signature, so it is the one kind of file whose name counts."""
    return not NOT_TEXT.fullmatch(PurePath(name).suffix)


def plan_text(file: BinaryIO, limits: Limits) -> Plan | None:
    """None if it is no text."""
    file.seek(0)
    head = file.read(BYTES_PER_CHARACTER * (limits.characters_per_turn + 2))
    sample = head.translate(CONTROLS_AS_SPACES)
    found = chardet.detect(sample, max_bytes=len(head) or 1, include_encodings=ENCODINGS)
    encoding = found["encoding"]
    if not encoding or "\0" in (text := head.decode(encoding, "replace")):
        return None
    document = _document(text, limits)
    if not document.text:
        raise InputError("it holds no text.")
    is_guess = not (encoding.lower().startswith("utf") or document.text.isascii())
    if is_guess or "\N{REPLACEMENT CHARACTER}" in document.text:
        notice = (
            f"it is not all valid Unicode and was read as {encoding}, "
            "so some characters may be wrong. Save it as UTF-8."
        )
        document = replace(document, notices=(notice, *document.notices))
    return Plan(lambda _: document, len(head), working_bytes=0, own_bytes=len(head), is_text=True)


def plan_pdf(file: BinaryIO, budget: Budget, limits: Limits) -> Plan | None:
    """None if it is no PDF."""
    file.seek(0)
    if not file.read(1024).lstrip(codecs.BOM_UTF8 + b" \t\r\n").startswith(b"%PDF-"):
        return None
    with _opened(file) as pdf:
        scans = min(len(pdf), MOST_SCREENS)
    page_bytes = 3 * (budget.picture_pixels + math.prod(legible_size((2550, 3300), budget)))
    decode = partial(_decode_pdf, budget=budget, limits=limits)
    return Plan(decode, decoded_bytes=scans * page_bytes, working_bytes=4 * page_bytes)


@contextmanager
def _opened(file: BinaryIO) -> Iterator[pdfium.PdfDocument]:
    try:
        with _pdfium, closing(pdfium.PdfDocument(file)) as pdf:
            yield pdf
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise InputError("it is encrypted. Save a copy with no password.") from error
        raise InputError(UNREADABLE) from error


def _decode_pdf(file: BinaryIO, budget: Budget, limits: Limits) -> Document:
    text, scans, losses = "", list[Picture](), list[str]()
    file.seek(max(0, file.seek(0, io.SEEK_END) - 1024))
    if b"%%EOF" not in file.read():  # PDFium shows what is left of it without a word
        losses.append(DAMAGED)
    with _opened(file) as pdf:
        pdf.init_forms()
        page_count = len(pdf)
        for index in range(page_count):
            stop_if_cancelled()
            if len(text) > limits.characters_per_turn:
                break
            try:
                with closing(pdf[index]) as page:
                    comments = list(pdf_page.comments(page))
                    pdf_page.flatten(page)
                page = pdf[index]
            except pdfium.PdfiumError:
                losses.append(DAMAGED)
                continue
            with closing(page):
                phrases = pdf_page.phrases_on(page)
                if words := "\n".join([pdf_page.as_text(phrases), *comments]).strip():
                    text += f"Page {index + 1}:\n{words}\n\n" if page_count > 1 else words
                if not _is_scan(page, phrases):
                    losses += ["its text was read, but not its pictures."] * any(_pictures(page))
                elif len(scans) < MOST_SCREENS:
                    scans.append(replace(_scan(page, budget), name=f"page {index + 1}"))
                else:
                    losses.append(f"its scanned pages after {scans[-1].name} were left out.")
    if not (text or scans):
        raise InputError(UNREADABLE if losses else "its pages are blank, or too damaged to read.")
    document = _document(text, limits)
    notices = (*dict.fromkeys(losses), *document.notices)
    return replace(document, page_count=page_count, scans=tuple(scans), notices=notices)


def _pictures(page: pdfium.PdfPage) -> Iterator[pdfium.PdfObject]:
    return page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])


def _is_scan(page: pdfium.PdfPage, phrases: list[Phrase]) -> bool:
    """Whether what it says is likelier in its pictures or drawings than in its text."""
    if not (areas := [_area(picture) for picture in _pictures(page)]):
        return not phrases and any(page.get_objects())
    characters = sum(len(phrase.text) for phrase in phrases)
    text_area = sum(math.prod(box_sides(phrase.box)) for phrase in phrases)
    picture_area = min(sum(areas), math.prod(page.get_size()))
    return characters < SCAN_CHARACTERS or text_area < SCAN_TEXT_SHARE * picture_area


def _area(part: pdfium.PdfObject | None) -> float:
    """A picture is a unit square, scaled by its own matrix and by those of its groups."""
    if part is None:
        return 1
    matrix = part.get_matrix()
    return abs(matrix.a * matrix.d - matrix.b * matrix.c) * _area(part.container)


def _scan(page: pdfium.PdfPage, budget: Budget) -> Picture:
    width, height = (max(1, round(side * SCAN_SCALE)) for side in page.get_size())
    size = legible_size((width, height), budget)
    with closing(page.render(SCAN_SCALE * max(size) / max(width, height))) as bitmap:
        pixels = np.asarray(bitmap.to_pil().convert("RGB").resize(size))
    return as_picture(pixels, (width, height), budget)


def _document(text: str, limits: Limits) -> Document:
    most, notices = limits.characters_per_turn, []
    if len(text) > most:
        notices.append(f"only its first {most:,} characters were read.")
    text = re.sub(r"\r\n?|[\v\f]", "\n", UNPRINTED.sub("", text[:most])).strip()
    return Document("", text, notices=tuple(notices))
