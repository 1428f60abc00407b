"""Phrases that lie about a page become its lines of text."""

import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# In heights of a line.
PROSE_WIDTH = 10  # a column of prose is at least this wide
BLOCK_GAP = 2  # more space than this, across the page, ends the columns

Box = np.ndarray  # (4, 2): the x and y of its corners, clockwise from the top left


@dataclass(frozen=True, eq=False)
class Phrase:
    text: str
    box: Box


def in_reading_order(phrases: list[Phrase]) -> Iterator[str]:
    """Phrases at one height make a row, so that a price stays with its item."""
    along = np.array([phrase.box[1] - phrase.box[0] for phrase in phrases])  # (phrases, 2)
    weights = np.square(along).sum(axis=1)  # a long line shows the tilt best
    angles = np.arctan2(along[:, 1], along[:, 0])
    tilt = np.quantile(angles, 0.5, weights=weights, method="inverted_cdf")
    level = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
    for row in _rows([Phrase(phrase.text, phrase.box @ level) for phrase in phrases]):
        texts = [phrase.text for phrase in row]
        yield " ".join(texts[::-1] if _runs_leftwards("".join(texts)) else texts)


def _runs_leftwards(text: str) -> bool:
    """As Arabic and Hebrew do."""
    kinds = list(map(unicodedata.bidirectional, text))
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")


def _rows(phrases: list[Phrase]) -> list[list[Phrase]]:
    """Of level phrases. Columns of prose come one after the other."""
    rows: list[list[Phrase]] = []
    for phrase in sorted(phrases, key=_middle):
        if rows and _are_abreast(phrase, rows[-1][0]) and _are_abreast(phrase, rows[-1][-1]):
            rows[-1].append(phrase)
        else:
            rows.append([phrase])
    for row in rows:
        row.sort(key=_left)
    if len(prose := [at for at, row in enumerate(rows) if _is_prose(row)]) < 3:
        return rows
    gaps = [at for at in range(1, len(rows)) if _are_apart(rows[at - 1][0], rows[at][0])]
    start = max((at for at in gaps if at <= prose[0]), default=0)
    end = min((at for at in gaps if at > prose[-1]), default=len(rows))
    gutter = np.median([(rows[at][0].box[:, 0].max() + _left(rows[at][1])) / 2 for at in prose])
    first = [phrase for row in rows[start:end] for phrase in row if _left(phrase) < gutter]
    rest = [phrase for row in rows[start:end] for phrase in row if _left(phrase) >= gutter]
    if len(prose) < (end - start) / 4 or not (first and rest):
        return rows
    return rows[:start] + _rows(first) + _rows(rest) + rows[end:]


def _is_prose(row: list[Phrase]) -> bool:
    """Lines of columns, side by side. A table has a short cell, or starts each with a capital."""
    sides = (box_sides(phrase.box) for phrase in row)
    return (
        len(row) > 1
        and all(width >= PROSE_WIDTH * height for width, height in sides)
        and not all(phrase.text[0].isupper() and not phrase.text.isupper() for phrase in row)
    )


def _are_apart(upper: Phrase, lower: Phrase) -> bool:
    return lower.box[:, 1].min() - upper.box[:, 1].max() > BLOCK_GAP * box_sides(lower.box)[1]


def _are_abreast(one: Phrase, other: Phrase) -> bool:
    height = min(box_sides(one.box)[1], box_sides(other.box)[1])
    return abs(_middle(one) - _middle(other)) < height / 2


def _middle(phrase: Phrase) -> float:
    return float(phrase.box[:, 1].mean())


def _left(phrase: Phrase) -> float:
    return float(phrase.box[:, 0].min())


def box_sides(box: Box) -> tuple[float, float]:
    """Its width and height."""
    return math.dist(box[0], box[1]), math.dist(box[0], box[3])
