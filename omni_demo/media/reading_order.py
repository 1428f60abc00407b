"""Phrases that lie about a page become its lines of text."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

PROSE_CHARACTERS = 30  # two phrases this long, side by side, are in two columns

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
        yield " ".join(phrase.text for phrase in row)


def _rows(phrases: list[Phrase]) -> list[list[Phrase]]:
    """Of level phrases. Columns of prose come one after the other."""
    rows: list[list[Phrase]] = []
    for phrase in sorted(phrases, key=_middle):
        if rows and all(_are_abreast(phrase, other) for other in rows[-1]):
            rows[-1].append(phrase)
        else:
            rows.append([phrase])
    for row in rows:
        row.sort(key=_left)
    prose = [row for row in rows if sum(len(p.text) >= PROSE_CHARACTERS for p in row) > 1]
    if len(prose) < max(3, len(rows) / 4):
        return rows
    gutter = np.median([(row[0].box[:, 0].max() + _left(row[1])) / 2 for row in prose])
    first = [phrase for phrase in phrases if _left(phrase) < gutter]
    rest = [phrase for phrase in phrases if _left(phrase) >= gutter]
    return _rows(first) + _rows(rest) if first and rest else rows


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
