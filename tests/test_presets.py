import zipfile
from pathlib import Path

import av
import pytest
from PIL import Image

from omni_demo.conversation import Settings
from omni_demo.errors import InputError
from omni_demo.measure.check.words import first_held
from omni_demo.media import Clip, Picture, Reader, Sound
from omni_demo.presets import BUILT_IN_GALLERIES, load_galleries, write_preset
from omni_demo.profiles import load_profile
from omni_demo.yaml_files import read_mapping

ASSETS = BUILT_IN_GALLERIES.parent / "assets"
CPU = load_profile("cpu")
GALLERIES, PROBLEMS = load_galleries([BUILT_IN_GALLERIES])
PRESETS = [preset for gallery in GALLERIES for preset in gallery.presets]

# Frozen: every later release must open this as it stands.
VERSION_1 = """\
format: 1
title: Café
presets:
  - name: receipt
    title: Read a receipt
    prompt: What is the total?
    files: [media/a.png, media/b.png]
    cover: media/b.png
    needs: [pictures, video, speech, sounds, translation, reasoning]
    expect: ["12.40", twelve]
    settings:
      voice: Ethan
      speak: false
      max_tokens: 64
      temperature: 0.5
      persona: A waiter.
      hear_videos: false
    follow_ups:
      - prompt: And this one?
        files: [media/b.png]
        expect: [seven]
  - name: hello
    title: Say hello
    prompt: Hello!
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "media").mkdir()
    for name in ("a.png", "b.png"):
        Image.new("L", (8, 8), ord(name[0])).save(tmp_path / "media" / name)
    return tmp_path


@pytest.fixture(scope="module")
def reader():
    return Reader(CPU.media, CPU.limits)


def gallery_text(*lines, name="mine"):
    """One preset. Each of `lines` adds a key, or replaces the one of that name."""
    usual = (f"name: {name}", "title: Mine", "prompt: Hi")
    keys = {line.split(":")[0]: line for line in (*usual, *lines)}
    return "format: 1\ntitle: Mine\npresets:\n  - " + "\n    ".join(keys.values()) + "\n"


def load(folder, text, encoding="utf-8"):
    (folder / "mine.yaml").write_bytes(text.encode(encoding))
    return load_galleries([folder])


def only_preset(loaded):
    galleries, problems = loaded
    assert problems == []
    [[preset]] = [gallery.presets for gallery in galleries]
    return preset


def by_name(presets):
    return pytest.mark.parametrize("preset", presets, ids=lambda preset: preset.name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_version_1_gallery_opens(folder, encoding, newline):
    [gallery], problems = load(folder, VERSION_1.replace("\n", newline), encoding)
    receipt, hello = gallery.presets
    a, b = folder / "media/a.png", folder / "media/b.png"

    assert (gallery.title, problems) == ("Café", [])
    assert (receipt.name, receipt.title) == ("receipt", "Read a receipt")
    assert (receipt.prompt, receipt.files, receipt.cover) == ("What is the total?", (a, b), b)
    assert receipt.needs == {"pictures", "video", "speech", "sounds", "translation", "reasoning"}
    assert receipt.expect == ("12.40", "twelve")
    assert receipt.settings.applied_to(Settings()) == Settings(
        voice="Ethan",
        speak=False,
        max_tokens=64,
        temperature=0.5,
        persona="A waiter.",
        hear_videos=False,
    )
    [follow_up] = receipt.follow_ups
    assert dict(follow_up) == {"prompt": "And this one?", "files": (b,), "expect": ("seven",)}
    assert (hello.files, hello.cover, hello.needs, hello.follow_ups) == ((), None, set(), ())


@pytest.mark.parametrize(
    ("line", "value"),
    [
        (
            "expect: [12.40, no, 1e3, 7:30, 2024-01-02]",
            ("12.40", "no", "1e3", "7:30", "2024-01-02"),
        ),
        ("title: 2024", "2024"),
        ("prompt: 010", "010"),
        ("prompt: 'null'", "null"),
        ("name: 007", "007"),
        ("expect: 12.40", ("12.40",)),
        ("needs: pictures", {"pictures"}),
        ("files:", ()),
        ("cover: null", None),
    ],
)
def test_a_value_means_what_was_typed(folder, line, value):
    preset = only_preset(load(folder, gallery_text(line)))
    assert getattr(preset, line.split(":")[0]) == value


@pytest.mark.parametrize("typed", ["media/a.png", r"media\a.png", r"['.\media\a.png']"])
def test_files_are_found_beside_the_gallery(folder, typed):
    preset = only_preset(load(folder, gallery_text(f"files: {typed}")))
    assert preset.files == (folder / "media/a.png",)


def test_a_lone_preset_and_follow_up_need_no_dash(folder):
    text = gallery_text("follow_ups: {prompt: Why}").replace("  - ", "    ")
    assert [turn.prompt for turn in only_preset(load(folder, text)).follow_ups] == ["Why"]


def test_settings_override_only_what_they_name(folder):
    preset = only_preset(load(folder, gallery_text("settings: {temperature: 0, speak: no}")))
    chosen = Settings(voice="Cori", temperature=1)
    assert preset.settings.applied_to(chosen) == Settings(voice="Cori", temperature=0, speak=False)


def test_a_profile_keeps_real_numbers_and_booleans(tmp_path):
    (tmp_path / "profile.yaml").write_text("seed: 010\nshare: 0.50\neager: true")
    assert read_mapping(tmp_path / "profile.yaml") == {"seed": 10, "share": 0.5, "eager": True}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (gallery_text("promt: Hi"), "preset 'mine': promt: unknown key"),
        (gallery_text("title:"), "preset 'mine': title: needs a value"),
        (gallery_text("name:"), "preset 1: name: needs a value"),
        (gallery_text("prompt:"), "preset 'mine': needs a prompt or files"),
        (gallery_text("prompt: [Hi]"), "preset 'mine': prompt: expected text"),
        (gallery_text("needs: [photos]"), "preset 'mine': needs 1: Input should be 'pictures', "),
        (gallery_text("files: [media/a.png, c.png]"), "preset 'mine': files 2: there is no file"),
        (gallery_text("files: media"), "preset 'mine': files 1: there is no file"),
        (gallery_text(r'files: "media\new.png"'), "preset 'mine': files 1: there is no file"),
        (gallery_text("cover: c.png"), "preset 'mine': cover: there is no file"),
        (gallery_text("settings: {temperature: 9}"), "preset 'mine': settings: temperature: "),
        (gallery_text("follow_ups: [{files: c.png}]"), "preset 'mine': follow_ups 1: files 1: "),
        (gallery_text("follow_ups: [Why]"), "preset 'mine': follow_ups 1: expected `key: value`"),
        (gallery_text(name="good"), "preset 'good': name: already used in"),
        (VERSION_1.replace("name: hello", "name: receipt"), "preset 'receipt': name: already used"),
        (gallery_text("prompt: Translate: hello"), "quote text with `: `"),
        (gallery_text(r'files: "media\cat.png"'), "backslashes in single quotes"),
        (gallery_text().replace("    ", "\t"), "Indent with spaces, not tabs"),
        (f"```yaml\n{gallery_text()}```", "Remove any ``` lines"),
        (gallery_text() + "    prompt: Again", "line 7: the key 'prompt' is repeated"),
        (gallery_text().replace("format: 1", "format: 2"), "format: "),
        ("format: 1\ntitle: Mine\npresets: []", "presets: a gallery needs at least one"),
        ("", "expected `key: value` lines"),
    ],
)
def test_a_mistake_is_placed_and_other_galleries_still_load(folder, text, message):
    (folder / "good.yaml").write_text(gallery_text(name="good"))
    [gallery], [problem] = load(folder, text)
    assert gallery.presets[0].name == "good"
    assert problem.startswith(f"{folder / 'mine.yaml'}: ")
    assert message in problem
    assert "\n" not in problem


def test_each_mistake_gets_its_own_line(folder):
    galleries, problems = load(folder, gallery_text("cover: c.png", "needs: photos"))
    assert galleries == []
    assert [problem.split(": ")[2] for problem in problems] == ["cover", "needs 1"]


def test_galleries_load_once_each_in_the_order_of_their_names(folder):
    for file in ("c.YAML", "B.yml", "a.yaml", "._a.yaml", "notes.txt"):
        (folder / file).write_text(gallery_text(name=file))
    galleries, problems = load_galleries([folder, folder / "media" / ".."])
    assert [gallery.presets[0].name for gallery in galleries] == ["a.yaml", "B.yml", "c.YAML"]
    assert problems == []


def test_a_missing_or_empty_folder_is_reported(folder):
    galleries, problems = load_galleries([folder / "gone", folder / "media", BUILT_IN_GALLERIES])
    assert galleries == GALLERIES
    assert problems == [
        f"{folder / 'gone'}: No such file or directory.",
        f"{folder / 'media'}: holds no .yaml file.",
    ]


def save_and_unzip(folder, title, prompt, files, settings):
    write_preset(folder / "saved.zip", title, [(prompt, files)], settings)
    with zipfile.ZipFile(folder / "saved.zip") as archive:
        archive.extractall(folder / "unzipped")
    return load_galleries([folder / "unzipped"])


@pytest.mark.parametrize("text", ["010", "null", "../Total: #1 日本 🙂", "a\n\n b\r\n\x85\u2028c"])
def test_a_saved_turn_loads_as_it_was(folder, text):
    Image.new("L", (9, 9)).save(folder / "a.png")
    files = [folder / "media/a.png", folder / "a.png"]
    settings = Settings(voice="Cori", temperature=0, persona=text, hear_videos=False)

    preset = only_preset(save_and_unzip(folder, text, text, files, settings))

    assert (preset.title, preset.prompt) == (text, text)
    assert list(map(Path.read_bytes, preset.files)) == list(map(Path.read_bytes, files))
    assert all(file.is_relative_to(folder / "unzipped") for file in preset.files)
    assert preset.settings.applied_to(Settings()) == settings


def test_saved_turns_with_one_title_share_a_folder(folder):
    save_and_unzip(folder, "", "", [folder / "media/a.png"], Settings())
    galleries, problems = save_and_unzip(folder, "", "", [folder / "media/b.png"], Settings())
    assert problems == []
    saved = {gallery.presets[0].files[0].read_bytes() for gallery in galleries}
    assert saved == {file.read_bytes() for file in folder.glob("media/*")}


@pytest.mark.parametrize(("files", "message"), [([], "nothing to save"), (["c.png"], "c.png: No")])
def test_a_turn_that_cannot_be_saved_writes_nothing(folder, files, message):
    with pytest.raises(InputError, match=message):
        save_and_unzip(folder, "Mine", " ", [folder / f for f in files], Settings())
    assert not (folder / "saved.zip").exists()


def test_every_built_in_gallery_has_something_for_the_cpu_default():
    assert PROBLEMS == []
    offered = [sum(p.needs <= CPU.skills for p in gallery.presets) for gallery in GALLERIES]
    assert len(PRESETS) >= 12
    assert min(offered) >= 1
    assert sum(offered) >= 8


def test_the_assets_are_all_used_and_under_5_megabytes():
    used = {file for p in PRESETS for turn in (p, *p.follow_ups) for file in turn.files}
    used |= {preset.cover for preset in PRESETS if preset.cover}
    assert used == {*ASSETS.glob("[!.]*.*"), *ASSETS.glob("covers/[!.]*")}
    assert sum(file.stat().st_size for file in used) < 5_000_000


@by_name(PRESETS)
def test_a_built_in_preset_declares_its_media_and_has_a_card(preset, reader):
    skills = {Picture: {"pictures"}, Clip: {"video"}, Sound: {"speech", "sounds"}}
    for turn in (preset, *preset.follow_ups):
        assert all(preset.needs & skills[type(reader.read(file))] for file in turn.files)
    with Image.open(preset.cover or preset.files[0]) as card:
        assert card.width * 3 == card.height * 4


@by_name(PRESETS)
def test_a_built_in_prompt_does_not_give_its_answer_away(preset):
    asked = ""
    for turn in (preset, *preset.follow_ups):
        asked += f" {turn.prompt}"
        assert turn.expect
        assert not first_held(asked, turn.expect)


@pytest.mark.parametrize("path", sorted(ASSETS.glob("*.mp4")), ids=lambda path: path.name)
def test_clips_are_in_the_form_that_every_browser_plays(path):
    with av.open(path) as clip:
        assert [stream.codec_context.name for stream in clip.streams] == ["h264", "aac"]
        assert clip.streams.video[0].format.name == "yuv420p"
    content = path.read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")  # plays before it has all arrived


def test_a_file_that_is_not_media_is_named_as_the_gallery_loads(folder):
    (folder / "media/b.png").write_text("<html>Not found</html>")
    (folder / "cafe.yaml").write_text(VERSION_1)
    galleries, problems = load_galleries([folder])
    assert len(galleries) == 1 and "preset 'receipt': b.png: it is not a picture" in problems[0]
