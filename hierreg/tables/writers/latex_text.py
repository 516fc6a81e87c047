"""Escape any text so that it compiles under pdfLaTeX, XeLaTeX and LuaLaTeX."""

from __future__ import annotations

import re
import unicodedata
from functools import cache
from itertools import groupby

# Shows text for which the document has a font, and otherwise its code points: pdfLaTeX would stop
# at such text, and the other engines would leave a blank.
UNICODE_MACRO = r"""\providecommand{\hierregunicode}[3]{\ifnum0\ifdefined\CJKfamily1\fi
  \ifdefined\ltjsetparameter1\fi\ifdefined\Umathcode\iffontchar\font#2 1\fi\fi>0
  #1\else{\tiny[#3]}\fi}"""

_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_GREEK = dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK_NAMES.split(), strict=True))
_T1_COMMANDS = (
    "k{a} k{A} k{e} k{E} k{i} k{I} k{u} k{U} th TH dh DH dj DJ guillemotleft guillemotright"
)
_SPECIAL_CHARACTERS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    # After the end of a row, a bare bracket or star would be read as its argument.
    **{char: "{" + char + "}" for char in "[]*"},
    **{char: f"$\\{name}$" for char, name in _GREEK.items()},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"$\sim$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≈": r"$\approx$",
    "∞": r"$\infty$",
    "ᵢ": "$_i$",
    **{chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)},
    # The default font encoding lacks these.
    **{
        char: rf"{{\fontencoding{{T1}}\selectfont\{command}}}"
        for char, command in zip("ąĄęĘįĮųŲþÞðÐđĐ«»", _T1_COMMANDS.split(), strict=True)
    },
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0326\u0327",
        "`'^~=u.\"rHvdcc",
        strict=True,
    )
)
_SAFE_NON_ASCII = "ßæÆœŒøØłŁı¡¿§¶°±×÷µ²³·£€¥©®–—‘’“”…\u00a0"


@cache
def _character(char: str) -> str | None:
    """LaTeX for one character, or None if that depends on the document's fonts."""
    if char in _SPECIAL_CHARACTERS:
        return _SPECIAL_CHARACTERS[char]
    if char.isascii() or char in _SAFE_NON_ASCII:
        return char
    letter, *accents = list(unicodedata.normalize("NFD", char))
    if not (letter.isascii() and letter.isalpha() and all(a in _ACCENTS for a in accents)):
        return None
    if char <= "ž":
        return char
    if "\u0327" in accents:  # Fonts have a cedilla only on the letters up to ž.
        return None
    # An accent above needs a bare letter to stand on, so those below come last.
    for accent in sorted(accents, key=unicodedata.combining, reverse=True):
        letter = f"\\{_ACCENTS[accent]}{{{letter}}}"
    return letter


def escape(text: str) -> str:
    """Escape printable text, so that LaTeX prints it literally."""
    text = unicodedata.normalize("NFC", text)
    parts = []
    for needs_font, run in groupby(text, lambda char: _character(char) is None):
        chars = "".join(run)
        if needs_font:
            codes = " ".join(f"{ord(char):04X}" for char in chars)
            parts.append(rf"\hierregunicode{{{chars}}}{{{ord(chars[0])}}}{{U+{codes}}}")
        else:
            parts += [_character(char) or "" for char in chars]
    return re.sub("-(?=-)", "-{}", "".join(parts))
