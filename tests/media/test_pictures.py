import itertools

import numpy as np
import pytest
from PIL import ExifTags, Image

from omni_demo.errors import InputError
from omni_demo.media import Clip, Picture
from tests.media.make import UPRIGHT, card, colour, corners, cut, read

# What a camera does to an upright scene before it writes each orientation tag.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
GREYS = ["black", "white", "grey", "black"]
ANIMATIONS = ["GIF", "WEBP", "PNG", "AVIF"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "picture"


@pytest.mark.parametrize("orientation", STORED_AS)
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_every_orientation_comes_out_upright(path, form, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    card().transpose(STORED_AS[orientation]).save(path, form, exif=exif.tobytes())

    picture = read(path, picture_pixels=24 * 16)

    assert (picture.width, picture.height) == (96, 64)
    assert picture.pixels.shape == (16, 24, 3)
    assert corners(picture.pixels) == UPRIGHT


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!", b"Exif\0\0II*\0\xff\xff\0\0", b"Exif\0\0II"])
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_broken_exif_does_not_cost_the_picture(path, form, exif):
    card().save(path, form, exif=exif)
    assert corners(read(path).pixels) == UPRIGHT


@pytest.mark.parametrize(
    ("form", "mode"),
    [
        *[(form, "RGB") for form in ("BMP", "PPM", "QOI", "JPEG2000", "GIF")],
        *[("TIFF", mode) for mode in ("CMYK", "YCbCr", "LAB", "P", "RGBA")],
        ("JPEG", "CMYK"),
        ("PNG", "P"),
    ],
)
def test_colours_survive_any_format_and_mode(path, form, mode):
    card().convert(mode, dither=Image.Dither.NONE).save(path, form)
    picture = read(path)
    assert corners(picture.pixels) == UPRIGHT
    assert picture.notices == ()


@pytest.mark.parametrize(
    ("form", "dtype", "white"),
    [
        ("PNG", "u1", 255),
        ("PNG", "<u2", 65535),
        ("PPM", "<u2", 65535),
        ("TIFF", ">u2", 65535),
        ("TIFF", "i4", 1_000_000),
        ("TIFF", "f4", 1),
        ("TIFF", "f4", 255),
    ],
)
def test_grey_of_any_depth_is_scaled_and_not_clipped(path, form, dtype, white):
    levels = np.asarray(card(names=GREYS).convert("L")) / 255 * white
    Image.fromarray(levels.astype(dtype)).save(path, form)
    assert corners(read(path).pixels) == GREYS


def test_missing_values_in_a_float_picture_are_black(path):
    levels = np.asarray(card(names=GREYS).convert("F")).copy()
    levels[levels == 0] = np.nan
    Image.fromarray(levels).save(path, "TIFF")
    assert corners(read(path).pixels) == GREYS


@pytest.mark.parametrize("form", ["PNG", "WEBP", "GIF", "TIFF", "AVIF", "HEIF"])
def test_transparency_is_laid_over_white(path, form):
    image = card().convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 48, 32))
    image.save(path, form)
    assert corners(read(path, picture_pixels=100).pixels) == ["white", *UPRIGHT[1:]]


def test_a_colour_marked_transparent_is_white(path):
    card().save(path, "PNG", transparency=(255, 0, 0))
    assert corners(read(path).pixels) == ["white", *UPRIGHT[1:]]


def test_a_picture_within_the_budget_is_untouched(path):
    pixels = np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)
    Image.fromarray(pixels).save(path, "PNG")
    assert np.array_equal(read(path).pixels, pixels)


def test_shrinking_in_strips_leaves_no_seams(path, monkeypatch):
    Image.radial_gradient("L").resize((1001, 777)).save(path, "PNG")
    whole = read(path, picture_pixels=10_000)
    monkeypatch.setattr("omni_demo.media.pixels.STRIP_PIXELS", 10_000)
    assert np.array_equal(read(path, picture_pixels=10_000).pixels, whole.pixels)


def test_a_phone_jpeg_with_a_second_image_is_an_ordinary_picture(path):
    card().save(path, "MPO", save_all=True, append_images=[card(names=GREYS)])
    picture = read(path)
    assert isinstance(picture, Picture)
    assert corners(picture.pixels) == UPRIGHT
    assert picture.notices == ()


def test_further_pages_are_mentioned(path):
    card().save(path, "TIFF", save_all=True, append_images=[card(names=GREYS)] * 2)
    picture = read(path)
    assert corners(picture.pixels) == UPRIGHT
    assert picture.notices == (
        "picture: it holds several pages or pictures, and only the first was used.",
    )


@pytest.mark.parametrize(
    ("form", "options"),
    [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("GIF", {}), ("TIFF", {})],
)
def test_a_truncated_picture_gives_what_it_has_with_a_notice(path, form, options):
    card(640, 480).save(path, form, **options)
    cut(path, 0.7)
    picture = read(path)
    assert corners(picture.pixels)[:2] == UPRIGHT[:2]
    assert "damaged" in picture.notices[0]


def test_a_heic_with_missing_tiles_gets_a_notice(path, monkeypatch):
    monkeypatch.setattr("pillow_heif.options.GRID_TILE_SIZE", 64)
    card(256, 256).save(path, "HEIF")
    assert read(path).notices == ()
    cut(path, 0.9)
    picture = read(path)
    assert corners(picture.pixels)[:2] == UPRIGHT[:2]
    assert "damaged" in picture.notices[0]


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_a_picture_with_no_pixels_left_is_refused(path, form):
    card().save(path, form)
    path.write_bytes(path.read_bytes()[:44])
    with pytest.raises(InputError, match=r"^picture: .*damaged"):
        read(path)


def animate(path, form, images, **options):
    images[0].save(path, form, save_all=True, append_images=images[1:], **options)


def plain(*names):
    return [card(names=[name] * 4) for name in names]


@pytest.mark.parametrize("form", ANIMATIONS)
def test_an_animation_is_sampled_by_its_uneven_delays(path, form):
    animate(path, form, plain("red", "green", "blue", "yellow"), duration=[2000, 100, 400, 500])
    clip = read(path)
    assert isinstance(clip, Clip)
    assert (clip.seconds, clip.soundtrack, clip.notices) == (3, None, ())
    assert [colour(frame[0, 0]) for frame in clip.frames] == ["red"] * 4 + ["blue", "yellow"]


@pytest.mark.parametrize("form", ANIMATIONS)
def test_a_transparent_animation_is_laid_over_white(path, form):
    images = [image.convert("RGBA") for image in plain("red", "blue")]
    for image in images:
        image.paste((0, 0, 0, 0), (0, 0, 48, 32))
    animate(path, form, images, duration=500)
    assert [corners(frame)[:2] for frame in read(path).frames] == [
        ["white", "red"],
        ["white", "blue"],
    ]


def test_frames_with_no_delay_play_at_ten_a_second(path):
    animate(path, "GIF", plain("red", "green") * 10, duration=0)
    assert read(path).seconds == pytest.approx(2)


def test_the_poster_of_an_apng_is_not_played(path):
    animate(path, "PNG", plain("black", "red", "blue"), duration=500, default_image=True)
    assert [colour(frame[0, 0]) for frame in read(path).frames] == ["red", "blue"]


@pytest.mark.parametrize("form", ["GIF", "PNG"])
def test_a_truncated_animation_gives_its_first_part_with_a_notice(path, form):
    animate(path, form, plain("red", "green") * 15, duration=100)
    cut(path, 0.5)
    clip = read(path)
    assert clip.seconds == pytest.approx(1.4, abs=0.21)
    assert "damaged" in clip.notices[0]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize(
    "inks", [["white"], ["black"], ["yellow"], ["silver"], ["grey"], ["white", "black"]], ids=str
)
def test_lettering_on_a_clear_ground_shows_in_any_ink(tmp_path, inks, mode):
    image = Image.new("RGBA", (96, 32), (255, 255, 255, 0))
    for number, ink in enumerate(inks):
        image.paste(ink, (10 + 30 * number, 8, 20 + 30 * number, 24))
    image.convert(mode).save(tmp_path / "a.png")
    grey = np.asarray(Image.fromarray(read(tmp_path / "a.png").pixels).convert("L"), int)
    assert all(abs(grey[16, 15 + 30 * number] - grey[0, 0]) > 100 for number in range(len(inks)))


@pytest.mark.parametrize("size", [(72, 400), (72, 1400), (1400, 72), (10, 30_000)])
def test_a_long_picture_is_also_cut_into_sharper_tiles_that_leave_nothing_out(tmp_path, size):
    is_wide = size[0] > size[1]
    ramp = Image.linear_gradient("L").rotate(90 * is_wide).resize(size)
    ramp.save(tmp_path / "a.png")
    picture = read(tmp_path / "a.png", picture_pixels=10_000)
    assert 2 <= len(picture.tiles) <= 6 and picture.tiles[1].name == "a.png, part 2"
    for tile in picture.tiles:
        assert tile.pixels[..., 0].size <= 10_000
        assert tile.pixels.shape[not is_wide] > 1.3 * picture.pixels.shape[not is_wide]
    ends = [(tile.pixels.min(), tile.pixels.max()) for tile in picture.tiles]
    assert (ends[0][0], ends[-1][1]) == (0, 255)
    assert all(first[1] > second[0] for first, second in itertools.pairwise(ends))


def test_a_phones_screenshot_stays_one_picture(tmp_path):
    card(108, 240).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png", picture_pixels=10_000).tiles == ()
