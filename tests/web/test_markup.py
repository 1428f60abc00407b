import pytest

from omni_demo.web.ui.markup import markdown


@pytest.mark.parametrize(
    ("text", "display"),
    [
        ("So $x^2$.", "inline"),
        (r"So \(x^2\).", "inline"),
        (r"So \( x^2 \).", "inline"),
        ("$$x^2$$", "block"),
        ("So $$x^2$$ holds.", "block"),
        ("\\[\nx^2\n\\]", "block"),
        ("It is:\n\\[ x^2 \\]\nas shown.", "block"),
        ("It is:\n$$\nx^2\n$$", "block"),
    ],
)
def test_each_usual_way_to_write_a_formula_becomes_mathml(text, display):
    assert f'<math display="{display}"><mrow><msup><mi>x</mi><mn>2</mn>' in markdown(text)


def test_prices_are_not_formulas():
    assert markdown("Pay $5 or $10, not $12.40.") == "<p>Pay $5 or $10, not $12.40.</p>\n"


def test_a_broken_formula_is_shown_as_typed():
    assert "<code>a &lt; x^</code>" in markdown("$a < x^$")


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x>",
        "![a](x)",
        "[a](javascript:alert(1))",
        r"$\text{<img src=x>}$",
        r"$\text{&lt;img src=x&gt;}$",
        r"$\href{javascript:alert(1)}{a}$",
        r"$\style{background:url(x)}{a}$",
    ],
)
def test_an_answer_can_neither_fetch_nor_run_anything(text):
    shown = markdown(text)
    assert not any(live in shown for live in ("<img", 'href="javascript', "style="))
