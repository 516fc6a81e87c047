"""Translate a formula typed as in R, so that its error message can show what to type here.

The translation is only advice: it is never fitted.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from hierreg.data.columns import holds_numbers
from hierreg.data.frames import InputFrame

_NAME = r"[^\W\d][\w.$]*"
_TOKEN = re.compile(rf"""'[^']*'|"[^"]*"|`[^`]*`|%in%|!=|{_NAME}|\d[\d.]*|\S|\s+""")
_KEYWORD = re.compile(r"(\w+)\s*=(?!=)\s*(.*)")
_WORDS = {
    **{"TRUE": "True", "FALSE": "False", "NA": "np.nan", "Inf": "np.inf", "pi": "np.pi", "!": "~"},
    **{f"contr.{name.lower()}": name for name in ("Treatment", "Sum", "Helmert", "Poly")},
}
_NUMPY = {
    **{name: name for name in ("log2", "log10", "log1p", "exp", "expm1", "sqrt", "floor", "sign")},
    **{name: name for name in ("sin", "cos", "tan", "tanh", "mean", "median")},
    **{"ceiling": "ceil", "asinh": "arcsinh", "asin": "arcsin", "atan": "arctan"},
    **{"ifelse": "where", "pmin": "minimum", "pmax": "maximum"},
}
# For each function, its arguments under R's names, and what to write. The first that fits is used.
_FORMS = {
    "log": {"x": "np.log({x})", "x base": "I(np.log({x}) / np.log({base}))"},
    "sd": {"x": "np.std({x}, ddof=1)"},
    "is.na": {"x": "{x}.isna()"},
    "factor": {
        **dict.fromkeys(["x levels", "x levels labels"], "C({x}, levels={levels})"),
        **dict.fromkeys(["x", "x labels"], "C({x})"),
    },
    "ordered": {"x": "C({x}, Poly)", "x levels": "C({x}, Poly, levels={levels})"},
    "as.factor": {"x": "C({x})"},
    "as.character": {"x": "C({x})"},
    "as.ordered": {"x": "C({x}, Poly)"},
    "as.numeric": {"x": "np.asarray({x}, float)"},
    "as.integer": {"x": "np.trunc(np.asarray({x}, float))"},
    "interaction": {"a b": "C({a}):C({b})", "a b c": "C({a}):C({b}):C({c})"},
    "cut": {"x breaks": "pd.cut({x}, {breaks})"},
    "ns": {
        "x df": "cr({x}, df={df}, constraints='center')",
        "x knots": "cr({x}, knots={knots}, constraints='center')",
    },
}


def rewrite(text: str, table: InputFrame, namespace: Any, *, is_formula: bool = True) -> str | None:
    """Advice on how to write a formula or an expression; None if it has no R idiom."""
    rewriter = _Rewriter(table, namespace)
    words = rewriter.arguments(iter(_TOKEN.findall(text)), is_python=not is_formula)
    written = ", ".join(words)
    # Each offset(...) was replaced by a NUL. Advice is given only if it was a term of the sum.
    if not rewriter.idioms or re.search(r"[-*:/(]\s*\0|\0\s*[*:/]", written):
        return None
    written = re.sub(r"\s*\+\s*\0|\0\s*\+\s*", "", written).replace("\0", "1")
    advice = f"Write {written!r}"
    if rewriter.offsets:
        advice += f", and pass offset={' + '.join(rewriter.offsets)!r}"
    imports = [
        f"import {module} as {alias}"
        for alias, module in (("np", "numpy"), ("pd", "pandas"))
        if re.search(rf"\b{alias}\.", advice) and namespace.get(alias) is None
    ]
    after = f", after {' and '.join(imports)}" if imports else ""
    return f"This is R's notation ({', '.join(dict.fromkeys(rewriter.idioms))}). {advice}{after}."


class _Rewriter:
    """Rewrites tokens from the innermost brackets outwards, and lists the R idioms it meets."""

    def __init__(self, table: InputFrame, namespace: Any) -> None:
        self.table, self.namespace = table, namespace
        self.idioms: list[str] = []
        self.offsets: list[str] = []

    def arguments(self, tokens: Iterator[str], is_python: bool) -> list[str]:
        """Rewrite the comma-separated arguments up to the closing bracket.

        `is_python` is true inside a call, where operators are arithmetic rather than term algebra.
        """
        arguments: list[list[str]] = [[]]
        for token in tokens:
            words = arguments[-1]
            if token in (")", "]"):
                break
            if token == ",":
                arguments.append([])
            elif token == "[":
                words.append(f"[{', '.join(self.arguments(tokens, True))}]")
            elif token == "(":
                name = words.pop() if words and re.fullmatch(_NAME, words[-1]) else ""
                words.append(self.call(name, self.arguments(tokens, is_python or bool(name))))
            else:
                words.append(token)
        return [self.join(words, is_python) for words in arguments]

    def join(self, words: list[str], is_python: bool) -> str:
        """Join one argument's tokens, rewriting R's constants, ``^`` and ``%in%``."""
        done: list[str] = []
        remaining = (self.word(word) for word in words)
        for word in remaining:
            if word not in ("^", "%in%"):
                done.append(word)
                continue
            self.idioms.append(word)
            while done and done[-1].isspace():
                done.pop()
            left = done.pop() if done else ""
            right = next((each for each in remaining if not each.isspace()), "")
            if right == "-":
                right += next(remaining, "")
            if word == "%in%":
                done.append(f"{left}.isin({right})" if is_python else f"{right}:{left}")
            elif not is_python and not right[:1].isdigit() and right[:1] not in "-.(":
                done.append(f"{left}:{right}")  # fixest's combination of two factors
            elif is_python or left == "." or (left[:1] == "(" and not _is_one_term(left)):
                done.append(f"{left}**{right}")
            else:
                done.append(f"I({left}**{right})")
        return "".join(done).strip()

    def word(self, token: str) -> str:
        """Rewrite one token: backticks, ``data$x``, a dotted name or a constant such as TRUE."""
        if token[:1] == "`" and len(token) > 1:
            self.idioms.append("backticks")
            return f"Q({token[1:-1]!r})"
        if "$" in token and re.fullmatch(_NAME, token) and token not in self.table:
            self.idioms.append("$")
            token = token.rpartition("$")[2]
        if token in self.table:
            is_dotted = re.fullmatch(_NAME, token) and not token.isidentifier()
            return f"Q({token!r})" if is_dotted else token
        if token in _WORDS and self.namespace.get(token) is None:
            self.idioms.append(token)
            return _WORDS[token]
        return token

    def call(self, name: str, arguments: list[str]) -> str:
        """Rewrite a call, unless the caller has defined a function of that name."""
        named = [_KEYWORD.fullmatch(argument) for argument in arguments]
        given = [argument for argument, match in zip(arguments, named, strict=True) if not match]
        keywords = {match[1]: match[2] for match in named if match}
        for key, value in keywords.items():
            if value in ("T", "F") and value not in self.table:
                self.idioms.append(value)
                keywords[key] = str(value == "T")
        is_callers = callable(self.namespace.get(name))
        if not is_callers and (written := self.counterpart(name, given, keywords)):
            self.idioms.append(name)
            return written
        return f"{name}({', '.join([*given, *map('='.join, keywords.items())])})"

    def counterpart(self, name: str, given: list[str], keywords: dict[str, str]) -> str | None:
        """The Python for a call of one of R's functions, or None if there is none."""
        for parameters, form in _FORMS.get(name, {}).items():
            if arguments := _match(parameters, given, keywords):
                return form.format(**arguments)
        if name == "relevel" and (arguments := _match("x ref", given, keywords)):
            return self.relevel(**arguments)
        if keywords:
            return None
        if name == "offset":
            self.offsets += given
            return "\0"
        if name == "c":
            return f"[{', '.join(given)}]"
        return f"np.{_NUMPY[name]}({', '.join(given)})" if name in _NUMPY else None

    def relevel(self, x: str, ref: str) -> str | None:
        x, label = re.sub(r"^C\((\w+)\)$", r"\1", x), ref.strip("'\"")
        if label == ref:  # It is a position, which Treatment might take for a label.
            return None
        # R spells every level as text.
        is_number = x in self.table and holds_numbers(self.table[x])
        return f"C({x}, Treatment({label if is_number else ref}))"


def _match(parameters: str, given: list[str], keywords: dict[str, str]) -> dict[str, str] | None:
    """A call's arguments by name, if they are just these `parameters`."""
    unnamed = [name for name in parameters.split() if name not in keywords]
    if len(unnamed) != len(given) or not set(keywords) <= set(parameters.split()):
        return None
    return dict(zip(unnamed, given, strict=True)) | keywords


def _is_one_term(bracket: str) -> bool:
    """Whether a bracket holds one variable, like ``(x - 40)``, whose power is then arithmetic."""
    operands = re.split(r"[-+*/]", bracket[1:-1])
    return sum(not re.fullmatch(r"\s*(\d[\d.]*)?\s*", each) for each in operands) < 2 and (
        bracket[1:-1].strip() != "."
    )
