"""HDR becomes ordinary sRGB. Taken as it is stored, PQ looks brown and HLG washed out.

FFmpeg's scaler can do this too, but first spends seconds on a table for each clip.
"""

from functools import cache

import numpy as np

from omni_demo.media.forms import Pixels

# Transfer functions and primaries go by their numbers in ITU-T H.273.
PQ, HLG = HDR_TRANSFERS = (16, 18)
BT709, DISPLAY_P3 = 1, 12

WHITE_NITS = 203  # of a sheet of paper, by ITU-R BT.2408
HLG_PEAK_NITS, HLG_GAMMA = 1000, 1.2  # the reference display of ITU-R BT.2100
KNEE = 0.5  # of white. Light below it is kept as it is, and highlights share the rest
LIGHT_STEPS = 2**14 - 1

BT2020_LUMINANCE = np.array([0.2627, 0.678, 0.0593], np.float32)
FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
TO_SRGB_PRIMARIES = {
    BT709: [[1.0, 0, 0], [0, 1, 0], [0, 0, 1]],
    DISPLAY_P3: [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]],
}


def tone_mapped(rgb: np.ndarray, transfer: int, primaries: int) -> Pixels:
    """`rgb` is (height, width, 3), in 8 or 16 bits."""
    signal = np.moveaxis(rgb, -1, 0)  # (3, height, width)
    light = _light_table(transfer, np.iinfo(rgb.dtype).max).take(signal)
    if transfer == HLG:  # it stores the scene's light, to which a display adds contrast
        gain = np.einsum("c,chw->hw", BT2020_LUMINANCE, light) ** (HLG_GAMMA - 1)
        light *= gain * (HLG_PEAK_NITS / WHITE_NITS)
    matrix = np.array(TO_SRGB_PRIMARIES.get(primaries, FROM_BT2020), np.float32)
    light = np.einsum("rc,chw->rhw", matrix, light)  # 1 is white
    light *= _highlight_gain(light.max(axis=0)) * LIGHT_STEPS
    return np.dstack(tuple(_srgb_table().take(light.astype(np.intp), mode="clip")))


def _highlight_gain(brightest: np.ndarray) -> np.ndarray:
    """Reinhard's curve, from the knee to the picture's peak. One gain a pixel keeps its hue."""
    brightest = np.maximum(brightest, KNEE)
    over = (brightest - KNEE) / (1 - KNEE)
    peak = max(1, over.max())  # with nothing above white, nothing changes
    return (KNEE + (1 - KNEE) * over * (1 + over / peak**2) / (1 + over)) / brightest


@cache
def _light_table(transfer: int, top_level: int) -> np.ndarray:
    """The light of each level, by BT.2100: for PQ in whites, and for HLG from 0 to 1."""
    signal = np.linspace(0, 1, top_level + 1)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
        light = 10_000 * ratio ** (1 / 0.1593017578125) / WHITE_NITS
    else:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, upper)
    return light.astype(np.float32)


@cache
def _srgb_table() -> np.ndarray:
    light = np.linspace(0, 1, LIGHT_STEPS + 1)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)
