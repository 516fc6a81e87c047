"""Build steps for MkDocs, so that pages read alike in a repository and on the site."""

import html
import re

from latex2mathml.converter import convert

_MATH = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)
_CELL = re.compile(r"<td\b.*?</td>", re.DOTALL)


def on_page_content(content: str, **_: object) -> str:
    """Turn TeX into MathML, which needs no script or network, and unescape bars in tables."""
    content = _MATH.sub(_mathml, content)
    # Python-Markdown keeps the backslash of `a \| b` in a cell's code, which GitHub drops.
    return _CELL.sub(lambda cell: cell[0].replace(r"\|", "|"), content)


def _mathml(match: re.Match[str]) -> str:
    tag, tex = match.groups()
    tex = re.sub(r"\\[lr]Vert", r"\\|", html.unescape(tex))  # Else only the opening bar stretches.
    math = convert(tex, display="block" if tag == "div" else "inline")
    math = math.replace("<mi>&#x0007E;</mi>", "<mo>∼</mo>")  # \sim is a relation, not a letter.
    return f'<{tag} class="math">{math}</{tag}>'
