"""Everything that becomes HTML passes through here, and text stays text."""

import html
from collections.abc import Mapping
from typing import Any
from xml.etree import ElementTree

import jinja2
from latex2mathml.converter import convert_to_element
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markupsafe import Markup
from mdit_py_plugins.dollarmath import dollarmath_plugin

# What lays a formula out. LaTeX can also ask for links and styles, which are dropped.
_MATH_ATTRIBUTES = {
    *("display", "displaystyle", "mathvariant", "stretchy", "fence", "form", "accent"),
    *("linethickness", "columnalign", "movablelimits", "minsize", "maxsize", "width"),
}
_BRACKETS = {r"\(": (r"\)", "math_inline"), r"\[": (r"\]", "math_inline_double")}


def _formula(latex: str, display: str) -> str:
    try:
        math = convert_to_element(latex, display=display)
    except Exception:  # noqa: BLE001 - its errors share no base; a broken formula is shown as typed
        return f"<code>{html.escape(latex)}</code>"
    for element in math.iter():
        element.text = html.unescape(element.text or "")  # the converter writes symbols as entities
        element.attrib = {k: v for k, v in element.attrib.items() if k in _MATH_ATTRIBUTES}
    return ElementTree.tostring(math, encoding="unicode", short_empty_elements=False)


def _bracketed_formula(state: StateInline, silent: bool) -> bool:
    """Models also write formulas in LaTeX's own brackets, anywhere in a paragraph."""
    closing, kind = _BRACKETS.get(state.src[state.pos : state.pos + 2], ("", ""))
    if not closing or (end := state.src.find(closing, state.pos, state.posMax)) < 0:
        return False
    if not silent:
        state.push(kind, "math", 0).content = state.src[state.pos + 2 : end]
    state.pos = end + 2
    return True


def _parser() -> MarkdownIt:
    parser = MarkdownIt("js-default", {"breaks": True}).disable("image")  # and no raw HTML
    parser.inline.ruler.before("escape", "bracketed_formula", _bracketed_formula)
    parser.use(dollarmath_plugin, allow_space=False, allow_digits=False, double_inline=True)

    def inline(self: Any, tokens: Any, index: int, *_: Mapping) -> str:
        return _formula(tokens[index].content, "inline")

    def block(self: Any, tokens: Any, index: int, *_: Mapping) -> str:
        return _formula(tokens[index].content, "block")

    def link(self: Any, tokens: Any, index: int, *rest: Mapping) -> str:
        tokens[index].attrs |= {"target": "_blank", "rel": "noopener noreferrer"}
        return self.renderToken(tokens, index, *rest)

    parser.add_render_rule("link_open", link)
    parser.add_render_rule("math_inline", inline)
    for rule in ("math_inline_double", "math_block", "math_block_label"):
        parser.add_render_rule(rule, block)
    return parser


_markdown = _parser()


def markdown(text: str) -> Markup:
    return Markup(_markdown.render(text))


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("omni_demo.web.ui"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {"markdown": markdown, "clock": _clock, "duration": _duration}


def render(template: str, **values: object) -> str:
    return _templates.get_template(f"{template}.html").render(values)
