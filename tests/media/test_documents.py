import io
import random
import zipfile

import pytest

from omni_demo.errors import InputError
from omni_demo.media import Limits, Reader
from omni_demo.media.inspection import describe
from omni_demo.media.sampling import MOST_SCREENS
from tests.media.make import BUDGET, UPRIGHT, card, corners, drawn, pdf, read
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
        ("item;price\nTea;£2.50\nCake;£3.10", "cp1252"),
        ("Müller\n12,50 €", "cp1252"),
        ("Привет,\n" + "залог 1340 рублей.", "cp1251"),
        ("敷金は1340円です。\nよろしくお願いします。", "cp932"),
    ],
)
def test_a_text_file_reads_the_same_however_it_was_saved(opened, text, encoding, ending):
    assert opened(text.replace("\n", ending).encode(encoding)).text == text


@pytest.mark.parametrize(
    "content",
    [
        "Rent: £950".encode("cp1252"),
        "Příliš žluťoučký kůň".encode("cp1250"),
        "Η συνάντηση είναι στις πέντε.".encode("cp1253"),  # noqa: RUF001
        "Rent: £950, Café Zoë\n".encode() * 20 + b"Fee: \xa320",
        "Rent: £950\n".encode("utf-8-sig") + b"Fee: \xa320",
        "The fee is 20 €".encode()[:-1],
    ],
    ids=["Western", "Czech", "Greek", "a stray byte", "a stray byte after a mark", "cut short"],
)
def test_text_whose_encoding_is_in_doubt_says_so(opened, content):
    [notice] = opened(content).notices
    assert "may be wrong. Save it as UTF-8" in notice


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("saved", "text"),
    [
        ("BMW service on Friday", "BMW service on Friday"),
        ("\x1b[1;31mFailed\x1b[0m: £5\a\x1b[K", "Failed: £5"),
        ("One\fTwo\r\n\x1a", "One\nTwo"),
        ("ЛК 会议 👍", "ЛК 会议 👍"),
    ],
)
def test_unicode_is_read_with_no_notice_and_no_terminal_codes(opened, saved, text, encoding):
    document = opened(saved.encode(encoding))
    assert (document.text, document.notices) == (text, ())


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
    assert opened(pdf("Tenant:", field="Ada Okafor")).text == "Tenant:\nAda Okafor"


@pytest.mark.parametrize(
    ("turn", "keys"),
    [
        ("", ""),
        ("", "/Rotate 90"),
        ("0 1 -1 0 842 0 cm\n", "/Rotate 90"),
        ("-1 0 0 -1 595 842 cm\n", ""),
    ],
    ids=["upright", "turned", "landscape", "on its head"],
)
def test_values_that_were_drawn_after_their_labels_stay_beside_them(opened, turn, keys):
    labels = drawn((50, 700, "Seat:"), (300, 700, "Gate:"), (50, 686, "Bags:"), (50, 672, "Name:"))
    values = drawn((100, 672, "Ana Ruiz"), (100, 686, "2"), (100, 700, "14"), (350, 700, "27"))
    text = opened(pdf(turn + labels + values, keys=keys)).text
    assert text == "Seat: 14 Gate: 27\nBags: 2\nName: Ana Ruiz"


@pytest.mark.parametrize(
    "order", [lambda line: line[0], lambda line: -line[1]], ids=["down", "across"]
)
def test_a_pdfs_columns_of_prose_are_read_one_after_the_other(opened, order):
    lines = [
        (x, y, f"and the line at {x} and {y} runs on to")
        for x in (50, 300)
        for y in (700, 686, 672)
    ]
    text = opened(pdf(drawn(*sorted(lines, key=order)))).text
    assert text.splitlines() == [words for _, _, words in lines]


def test_a_hyphen_at_a_lines_end_is_kept(opened):
    lines = (50, 700, "Quote KLM-"), (50, 686, "4471 to Ms Smith-"), (50, 672, "Jones")
    assert opened(pdf(drawn(*lines))).text == "Quote KLM-4471 to Ms Smith-Jones"


def test_all_of_the_page_is_read_and_nothing_beside_it(opened):
    page = drawn((50, 825, "Top"), (700, 400, "Cropped"), (50, 10, "Foot"))
    assert opened(pdf(page, field="Ada")).text == "Top\nAda\nFoot"


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ("/Subtype/FreeText/AP<</N 7 0 R>>", "Claimed: 742"),
        ("/Subtype/FreeText", "Claimed:\nComment: 742"),
        ("/Subtype/Text", "Claimed:\nComment: 742"),
        ("/Subtype/Link", "Claimed:"),
    ],
)
def test_what_was_typed_over_a_page_or_noted_on_it_is_read_once(opened, keys, text):
    note = f"<<{keys}/Rect[200 695 400 715]/Contents(742)>>"
    content = pdf("Claimed:", drawn((2, 5, "742")), notes=note)
    # The second page's drawing serves as the note's.
    content = content.replace(b"/Contents 7 0 R", b"").replace(
        b"7 0 obj\n<<", b"7 0 obj\n<</Subtype/Form/BBox[0 0 200 20]"
    )
    assert opened(content).text == f"Page 1:\n{text}"


@pytest.mark.parametrize(
    ("side", "lines", "scans"),
    [(590, 2, 1), (590, 30, 0), (60, 2, 0)],
    ids=["stamped", "searchable", "logo"],
)
def test_a_scan_is_shown_unless_its_words_are_there_as_text(opened, side, lines, scans):
    picture = f"q {side} 0 0 {side} 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q\n"
    stamp = "Downloaded from the council portal on 3 February, page 1 of 1"
    document = opened(pdf(picture + drawn(*((20, 20 + 14 * n, stamp) for n in range(lines)))))
    assert (document.text.count(stamp), len(document.scans)) == (lines, scans)
    assert document.notices == ("a.txt: its text was read, but not its pictures.",) * (not scans)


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
