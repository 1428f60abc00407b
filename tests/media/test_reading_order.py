import numpy as np

from omni_demo.media.reading_order import Phrase, in_reading_order


def test_columns_of_prose_are_read_one_after_the_other():
    def phrase(text, x, y):
        return Phrase(text, np.array([(x, y), (x + 300, y), (x + 300, y + 20), (x, y + 20)]))

    lines = [
        (f"Line {y} of the column that starts at {x}", x, 25 * y)
        for x in (0, 340)
        for y in range(4)
    ]
    assert list(in_reading_order([phrase(*line) for line in lines[::-1]])) == [
        t for t, _, _ in lines
    ]
