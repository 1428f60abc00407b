import shutil
from pathlib import Path

import pytest

from omni_demo.errors import InputError
from omni_demo.presets import ASSETS, load_galleries
from omni_demo.site_file import load_site

GALLERY = "{format: 1, title: %s, presets: {name: %s, title: A, prompt: A}}"


@pytest.fixture
def site(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/owls.yaml").write_text(GALLERY % ("Owls", "owl"))
    (tmp_path / "gulls.yaml").write_text(GALLERY % ("Gulls", "gull"))
    shutil.copy(ASSETS / "sign.jpg", tmp_path / "more/logo.jpg")

    def load(lines, encoding="utf-8"):
        (tmp_path / "site.yaml").write_text(f"format: 1\n{lines}", encoding)
        return load_site(tmp_path / "site.yaml")

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_site_file_keeps_its_words_and_finds_its_files_beside_it(site, tmp_path, encoding):
    read = site(
        "title: 2.50\ndescription: <b>Vögel</b>\nlogo: more\\logo.jpg\npersona: no\nvoice: Ethan\n"
        "links:\n  Paper: https://example.org/a?b#c\n  Write: mailto:ada@example.org\n",
        encoding,
    )
    assert (read.title, read.description) == ("2.50", "<b>Vögel</b>")
    assert (read.persona, read.voice) == ("no", "Ethan")
    assert read.logo == tmp_path.resolve() / "more/logo.jpg"
    assert read.links == {"Paper": "https://example.org/a?b#c", "Write": "mailto:ada@example.org"}


def test_a_path_may_start_at_home(site, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path.resolve() / "more"))
    read = site("logo: ~/logo.jpg\ngalleries: ~/owls.yaml")
    assert (read.logo, read.galleries) == (home / "logo.jpg", (home / "owls.yaml",))
    assert load_site(Path("~/../site.yaml")) == read


def test_a_key_left_out_or_blank_is_as_with_no_file(site):
    assert site("logo:\nlinks:\ngalleries:\n") == load_site(None)


@pytest.mark.parametrize(
    ("line", "titles"),
    [
        ("", ["Pictures", "Sound", "Video with sound", "All mixed"]),
        ("galleries: []", []),
        ("galleries: more", ["Owls"]),
        ("galleries: [gulls.yaml, Sound, more, pictures]", ["Gulls", "Sound", "Owls", "Pictures"]),
    ],
)
def test_the_galleries_that_it_names_show_in_its_order(site, line, titles):
    galleries, problems = load_galleries(site(line).galleries)
    assert ([gallery.title for gallery in galleries], problems) == (titles, [])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("titel: A", "titel: unknown key"),
        ("logo: logo.png", "logo: there is no file"),
        ("logo: gulls.yaml", "logo: gulls.yaml is not an SVG, PNG"),
        ("links: {Run: 'javascript:alert(1)'}", "links.Run: must start with https://"),
        ("links: [https://example.org]", "links: expected `key: value` lines"),
        ("galleries: [photos]", "photos'. The built-in galleries are pictures, sound, video"),
        ("format: 2", "the key 'format' is repeated"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_key(site, line, words):
    with pytest.raises(InputError, match=r"site\.yaml: ") as raised:
        site(line)
    assert words in str(raised.value)


def test_a_later_format_is_refused_before_its_keys_are_read(tmp_path):
    (tmp_path / "site.yaml").write_text("format: 2\ntheme: dark")
    with pytest.raises(InputError, match="reads site files with `format: 1`"):
        load_site(tmp_path / "site.yaml")
