import io
import random
import zipfile

import pytest

from omni_demo.errors import InputError
from omni_demo.media import Limits, Reader
from omni_demo.media.inspection import describe
from omni_demo.media.sampling import MOST_SCREENS
from tests.media.make import BUDGET, UPRIGHT, card, corners, pdf, read
from tests.shared import SHARED, needs_shared

LOCKED = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O({'o' * 32})/U({'u' * 32})>>/ID[(a)(a)]"


@pytest.fixture
def opened(tmp_path):
    def opened(content, name="a.txt", limits=None):
        (tmp_path / name).write_bytes(content)
        return read(tmp_path / name, limits)

    return opened


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", "Dear Sir, " * 100)
    return file.getvalue()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("Café\nThe deposit is £1,340.", each) for each in ("utf-8", "utf-8-sig", "utf-16")),
        ("item;cost\nrent;£950", "cp1252"),
        ("Müller\n12,50 €", "cp1252"),
        ("Привет,\n" + "залог 1340 рублей.", "cp1251"),
        ("敷金は1340円です。\nよろしくお願いします。", "cp932"),
    ],
)
def test_a_text_file_reads_the_same_however_it_was_saved(opened, text, encoding, ending):
    assert opened(text.replace("\n", ending).encode(encoding)).text == text


@pytest.mark.parametrize("name", ["notes.md", "README", "main.ts", "DATA.CSV"])
@pytest.mark.parametrize("text", ["BMW service on Friday at nine", "P1 2 3", "x"])
def test_text_that_starts_like_a_picture_is_text(opened, name, text):
    assert opened(text.encode(), name).text == text


def test_text_is_refused_under_a_media_name_even_after_it_was_read_as_text(tmp_path):
    (path := tmp_path / "upload").write_text("Buy milk.")
    reader = Reader(BUDGET, Limits())
    assert reader.read(path, "notes.txt").text == "Buy milk."
    for name in ("notes.MP3", "notes.pdf"):
        with pytest.raises(InputError, match="misnamed"):
            reader.read(path, name)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "holds no text"),
        (random.Random(0).randbytes(5000), "not a picture"),
        (bytes(100), "not a picture"),
        (zipped(), "not a picture"),
        (pdf("Secret", trailer=LOCKED), "encrypted"),
        (pdf("Cut short")[:60], "damaged"),
        (pdf(""), "blank"),
    ],
    ids=range(8),
)
def test_what_cannot_be_read_is_refused_with_the_cause(opened, content, cause):
    with pytest.raises(InputError, match=rf"^a\.txt: .*{cause}"):
        opened(content)


def test_a_pdf_gives_its_pages_text_whatever_its_name(opened):
    document = opened(pdf("Rent: 950", "", "Deposit: 1340"), "lease.jpg")
    assert document.text == "Page 1:\nRent: 950\n\nPage 3:\nDeposit: 1340"
    facts = describe(document)
    assert (facts["kind"], facts["pages"], facts["frames"], facts["notices"]) == (
        "document",
        3,
        0,
        [],
    )


def test_a_pdf_that_is_cut_short_gives_what_is_left_with_a_notice(opened):
    document = opened(pdf("Rent: 950").removesuffix(b"%%EOF\n"))
    assert document.text == "Rent: 950" and "cut short" in document.notices[0]


def test_what_was_typed_into_a_form_is_read(opened):
    assert opened(pdf("Tenant:", field="Ada Okafor")).text.split() == ["Tenant:", "Ada", "Okafor"]


def test_scanned_pages_become_pictures_and_those_left_out_are_named(tmp_path):
    card().save(tmp_path / "a.pdf", save_all=True, append_images=[card()] * MOST_SCREENS)
    document = read(tmp_path / "a.pdf")
    assert (document.text, len(document.scans)) == ("", MOST_SCREENS)
    assert (document.scans[1].name, corners(document.scans[1].pixels)) == ("a.pdf, page 2", UPRIGHT)
    assert document.notices == ("a.pdf: its scanned pages after page 6 were left out.",)


@pytest.mark.parametrize(
    "content", ["é".encode() * 999, pdf(*["Some words"] * 50)], ids=["text", "pdf"]
)
def test_text_past_the_limit_is_left_out_with_a_notice(opened, content):
    document = opened(content, limits=Limits(characters_per_turn=50))
    assert len(document.text) == 50 and "\N{REPLACEMENT CHARACTER}" not in document.text
    assert document.notices == ("a.txt: only its first 50 characters were read.",)


@needs_shared
def test_a_real_lease_gives_its_deposit():
    assert "1340" in read(SHARED / "reports/lease.pdf").text.replace(",", "")
