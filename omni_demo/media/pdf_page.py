"""What a page of a PDF says to someone who looks at it, in whatever order it was drawn."""

import math
import re
import sys
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import pypdfium2 as pdfium
from pypdfium2 import raw

from omni_demo.media.cancelling import stop_if_cancelled
from omni_demo.media.reading_order import Phrase, in_reading_order

LINE_END_HYPHEN = "\x02"  # PDFium gives this for it, and no line break
CELL_GAP = 1  # in heights of the line: words further apart are in two cells or columns
NOT_COMMENTS = (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP, raw.FPDF_ANNOT_WIDGET)

Bounds = tuple[float, float, float, float]  # left, bottom, right, top


def flatten(page: pdfium.PdfPage) -> None:
    """What was typed into a form or over the page is part of it when it is next opened."""
    page.set_mediabox(*page.get_bbox())  # or a size that the page inherits becomes US Letter
    if raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY) == raw.FLATTEN_FAIL:
        raise pdfium.PdfiumError("The page cannot be flattened.")


def comments(page: pdfium.PdfPage) -> Iterator[str]:
    """Those whose words are not drawn on the page, and which flattening would lose."""
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        note = raw.FPDFPage_GetAnnot(page, index)
        kind = raw.FPDFAnnot_GetSubtype(note)
        is_drawn = kind == raw.FPDF_ANNOT_FREETEXT and raw.FPDFAnnot_HasKey(note, b"AP")
        size = raw.FPDFAnnot_GetStringValue(note, b"Contents", None, 0)  # in bytes
        units = (raw.FPDF_WCHAR * (size // 2))()
        raw.FPDFAnnot_GetStringValue(note, b"Contents", units, size)
        raw.FPDFPage_CloseAnnot(note)
        text = bytes(units)[:-2].decode("utf-16-le", "replace").strip()
        if text and not is_drawn and kind not in NOT_COMMENTS:
            yield f"Comment: {text}"


def phrases_on(page: pdfium.PdfPage) -> list[Phrase]:
    left, bottom, right, top = page.get_bbox()
    phrases = []
    with closing(page.get_textpage()) as characters:
        for text, boxes, angle in _runs(characters):
            stop_if_cancelled()
            corners = np.array(boxes)[:, [0, 1, 0, 3, 2, 1, 2, 3]].reshape(-1, 2)
            if (corners.max(0) > (left, bottom)).all() and (corners.min(0) < (right, top)).all():
                phrases.append(Phrase(text, _box_around(corners * (1, -1), angle)))
    return phrases


def as_text(phrases: list[Phrase]) -> str:
    """A hyphen at a line's end stays, as nothing tells "exam-ple" from "Smith-Jones"."""
    text = "\n".join(in_reading_order(phrases)) if phrases else ""
    return re.sub(r"(?<=\w\w-)\n(?=\w)", "", text.replace(LINE_END_HYPHEN, "-"))


def _runs(characters: pdfium.PdfTextPage) -> Iterator[tuple[str, list[Bounds], float]]:
    """Characters that were drawn in turn and side by side: their text, boxes and angle."""
    text, boxes, angle = "", list[Bounds](), 0.0
    for index in range(characters.count_chars()):
        sign = chr(min(raw.FPDFText_GetUnicode(characters, index), sys.maxunicode))
        if sign.isspace() or sign == "\0":
            text += " " * (sign != "\0" and not text.endswith(" "))
            continue
        box = characters.get_charbox(index, loose=True)
        if boxes and not _follows(box, boxes[-1], angle):
            yield _whole(text), boxes, angle
            text, boxes = "", []
        if not boxes:
            angle = raw.FPDFText_GetCharAngle(characters, index)
        text += sign
        boxes.append(box)
    if boxes:
        yield _whole(text), boxes, angle


def _follows(box: Bounds, former: Bounds, angle: float) -> bool:
    """On the same line, and close."""
    left, bottom, right, top = box
    x, y = (left + right - former[0] - former[2]) / 2, (bottom + top - former[1] - former[3]) / 2
    cos, sin = math.cos(angle), math.sin(angle)
    along, across = x * cos - y * sin, x * sin + y * cos
    width, height = (max(box[n + 2] - box[n], former[n + 2] - former[n]) for n in (0, 1))
    if abs(sin) > abs(cos):
        width, height = height, width
    return abs(across) <= height / 2 and abs(along) <= width + CELL_GAP * height


def _whole(text: str) -> str:
    """PDFium gives a character past U+FFFF as its two halves."""
    return text.strip().encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _box_around(points: np.ndarray, angle: float) -> np.ndarray:
    """Of (n, 2) points whose y runs down, for text that is turned clockwise by `angle`."""
    level = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    (left, top), (right, bottom) = (points @ level).min(0), (points @ level).max(0)
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)]) @ level.T
