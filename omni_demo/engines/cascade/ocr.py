"""The text in a picture, by RapidOCR's two networks: one finds the lines, and one reads each.

We run them on our own sessions, which can be interrupted. RapidOCR's own loop cannot, would squash
a long screenshot, and would take as long over a photo with no text as over a page.
"""

import math
from importlib.resources import files
from itertools import product
from pathlib import Path

import numpy as np
from cachetools import LRUCache
from PIL import Image
from rapidocr.ch_ppocr_det.utils import DBPostProcess
from rapidocr.ch_ppocr_rec.utils import CTCLabelDecode
from rapidocr.utils.process_img import get_rotate_crop_image

from omni_demo.conversation import Working
from omni_demo.engines.small_models.runtime import open_session
from omni_demo.engines.small_models.worker import Steps
from omni_demo.media import Picture, Pixels
from omni_demo.media.reading_order import Box, Phrase, box_sides, in_reading_order
from omni_demo.media.sampling import screens

MODELS = Path(str(files("rapidocr"))) / "models"  # they come in its wheel
READING = "Reading the text in the picture"

# Finding costs by the pixel, so it starts with a glance, and doubles the scale only for text.
GLANCE_PIXELS = 448**2
SURE_SCALE = 0.35  # below this, legible print may be missed altogether
# Heights in the finder's pixels. Lines that it saw so thin may have merged or broken.
THIN_LINE, THINNEST_LINE = 16, 12
THIN_LINES_PIXELS = 3_000_000  # a closer look that costs more is only for the thinnest
BLOB = 64  # a box this small may be a whole paragraph
STRIDE = 32  # the finder takes multiples of this
WINDOW, MARGIN = 1216, 32  # squares, which bound its memory. In smaller ones it misses lone words
LINE_HEIGHT = 48  # at which a line is read
QUICK_LINES = 40  # more take seconds, so they get a progress bar and give way to others
# Print scores over 0.95. A round thing is read as "0" or "8", at up to 0.85.
LEAST_SCORE, LEAST_SCORE_OF_ONE_CHARACTER = 0.75, 0.95
CACHED_CHARACTERS = 10_000_000


class Ocr:
    def __init__(self, threads: int) -> None:
        self._finder = open_session(MODELS / "PP-OCRv6_det_small.onnx", threads, arena=False)
        self._reader = open_session(MODELS / "PP-OCRv6_rec_small.onnx", threads)
        self._to_boxes = DBPostProcess(
            box_thresh=0.5, max_candidates=10_000, unclip_ratio=1.6, use_dilation=True
        )
        alphabet = self._reader.get_modelmeta().custom_metadata_map["character"]
        self._to_text = CTCLabelDecode(alphabet.splitlines())
        self._texts: LRUCache[str, str] = LRUCache(CACHED_CHARACTERS, lambda text: 100 + len(text))
        self._unfinished: LRUCache[str, Steps[str]] = LRUCache(4)

    def read(self, picture: Picture) -> Steps[str]:
        """Its rows of text, one a line, or "" if it has none."""
        digest = picture.digest
        while digest not in self._texts:
            # Shared between steps, so that a question goes on from where its head start got to.
            pixels = picture.pixels if picture.detail is None else picture.detail
            steps = self._unfinished.pop(digest, None) or self._read(pixels)
            try:
                news = next(steps)
            except StopIteration as end:
                self._texts[digest] = end.value
            else:
                self._unfinished[digest] = steps
                yield news
        return self._texts[digest]

    def _read(self, pixels: Pixels) -> Steps[str]:
        height, width, _ = pixels.shape
        scale = min(1, math.sqrt(GLANCE_PIXELS * screens((width, height)) / (width * height)))
        boxes = yield from self._find(pixels, scale)
        sides = [sorted(box_sides(box)) for box in boxes]
        if not any(long > 1.3 * short or long * scale < BLOB for short, long in sides):
            return ""
        glimpsed = boxes
        while scale < SURE_SCALE:
            boxes = yield from self._find(pixels, scale := min(1, 2 * scale))
        part = _around(pixels, glimpsed + boxes, margin=BLOB / scale)
        is_cheap = part[..., 0].size * (2 * scale) ** 2 < THIN_LINES_PIXELS
        if scale < 1 and _usual_height(boxes) * scale < (THIN_LINE if is_cheap else THINNEST_LINE):
            boxes = yield from self._find(pixels := part.copy(), scale := min(1, 2 * scale))
        if boxes and (turns := self._quarter_turns(pixels, boxes)):
            boxes = yield from self._find(pixels := np.rot90(pixels, turns).copy(), scale)

        phrases = []
        for done, box in enumerate(boxes):
            text, score = self._recognize(get_rotate_crop_image(pixels, box))
            if score >= (LEAST_SCORE if len(text) > 1 else LEAST_SCORE_OF_ONE_CHARACTER):
                phrases.append(Phrase(text, box))
            yield Working(READING, done / len(boxes)) if len(boxes) > QUICK_LINES else None
        if not any(sum(map(str.isalnum, phrase.text)) > 1 for phrase in phrases):
            return ""
        return "\n".join(in_reading_order(phrases))

    def _find(self, pixels: Pixels, scale: float) -> Steps[list[Box]]:
        height, width = (STRIDE * max(1, round(side * scale / STRIDE)) for side in pixels.shape[:2])
        small = np.asarray(
            Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
        )
        ink = np.zeros((height, width), np.float32)  # how likely each pixel is to be in a line
        corners = list(product(range(0, height, WINDOW), range(0, width, WINDOW)))
        for top, left in corners:
            y, x = max(0, top - MARGIN), max(0, left - MARGIN)
            window = small[y : top + WINDOW + MARGIN, x : left + WINDOW + MARGIN]
            if np.ptp(window):
                found = self._finder.run(None, {"x": _planes(window)})[0][0, 0]
                kept = found[top - y :, left - x :][:WINDOW, :WINDOW]
                ink[top : top + WINDOW, left : left + WINDOW] = kept
            yield Working(READING, 0) if len(corners) > 2 else None
        boxes, _ = self._to_boxes(ink[None, None], pixels.shape[:2])
        return [box.astype(np.float32) for box in boxes]

    def _recognize(self, line: Pixels) -> tuple[str, float]:
        width = max(LINE_HEIGHT, round(LINE_HEIGHT * line.shape[1] / line.shape[0]))
        scaled = Image.fromarray(line).resize((width, LINE_HEIGHT), Image.Resampling.BILINEAR)
        [(text, score)], _ = self._to_text(self._reader.run(None, {"x": _planes(scaled)})[0])
        return text.strip(), score

    def _quarter_turns(self, pixels: Pixels, boxes: list[Box]) -> int:
        """Left turns that set upright a page that was scanned sideways or on its head."""
        longest = max(boxes, key=lambda box: max(box_sides(box)))
        width, height = box_sides(longest)
        line = get_rotate_crop_image(pixels, longest)  # which turns a standing line left
        _, score = self._recognize(line)
        is_on_its_head = score < 0.9 and self._recognize(line[::-1, ::-1])[1] > max(score, 0.9)
        if score < LEAST_SCORE and not is_on_its_head:
            return 0
        return (height >= 1.5 * width) + 2 * is_on_its_head


def _usual_height(boxes: list[Box]) -> float:
    """Of the smaller lines."""
    return float(np.quantile([min(box_sides(box)) for box in boxes] or [0], 0.25))


def _around(pixels: Pixels, boxes: list[Box], margin: float) -> Pixels:
    corners = np.concatenate(boxes)
    left, top = (corners.min(axis=0) - margin).clip(0).astype(int)
    right, bottom = (corners.max(axis=0) + margin).astype(int)
    return pixels[top:bottom, left:right]


def _planes(pixels: Pixels | Image.Image) -> np.ndarray:
    """(1, 3, height, width): blue, green and red, within -1..1."""
    return np.asarray(pixels, np.float32)[..., ::-1].transpose(2, 0, 1)[None] / 127.5 - 1
