import numpy as np
import pytest

from omni_demo.media.reading_order import Phrase, in_reading_order


def laid_out(rows, top=0):
    """Each row's cells, in columns 400 wide."""
    return [
        Phrase(text, np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (9 * len(text), 20) + corner)
        for y, row in enumerate(rows)
        for x, text in enumerate(row)
        for corner in [(400 * x, top + 25 * y)]
    ]


def prose(columns):
    return [[f"and line {y} of column {x} runs on to" for x in range(columns)] for y in range(4)]


def by_column(rows):
    return [text for column in zip(*rows, strict=True) for text in column]


@pytest.mark.parametrize("columns", [2, 3])
def test_columns_of_prose_are_read_one_after_the_other(columns):
    rows = prose(columns)
    assert list(in_reading_order(laid_out(rows)[::-1])) == by_column(rows)


@pytest.mark.parametrize(
    "row",
    [
        ("replace the kitchen tap and washers", "done on Monday by the day team", "45.00"),
        ("17", "replace the kitchen tap and washers", "done on Monday by the day team"),
        ("Replace the kitchen tap and washers", "Done on Monday by the day team"),
    ],
)
def test_a_wordy_table_keeps_its_rows(row):
    assert list(in_reading_order(laid_out([row] * 4))) == [" ".join(row)] * 4


def test_tables_above_and_below_columns_of_prose_keep_their_rows():
    table, rows = [("Tea", "2.50"), ("Cake", "3.10")], ["Tea 2.50", "Cake 3.10"]
    page = laid_out(table) + laid_out(prose(2), top=100) + laid_out(table, top=250)
    assert list(in_reading_order(page)) == [*rows, *by_column(prose(2)), *rows]


def test_a_row_of_hebrew_is_read_from_the_right():
    word = "\N{HEBREW LETTER MEM}\N{HEBREW LETTER SAMEKH}"
    assert list(in_reading_order(laid_out([("950", word)]))) == [f"{word} 950"]
