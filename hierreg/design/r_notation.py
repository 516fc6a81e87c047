"""Rewrite a formula that was typed as in R, so that an error can show what to type here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from hierreg.design.column import holds_numbers
from hierreg.design.table import Table

_NAME = r"[^\W\d][\w.$]*"
_TOKEN = re.compile(rf"""'[^']*'|"[^"]*"|`[^`]*`|%in%|!=|{_NAME}|\d[\d.]*|\S|\s+""")
_KEYWORD = re.compile(r"(\w+)\s*=(?!=)\s*(.*)")
_WORDS = {
    "TRUE": "True",
    "FALSE": "False",
    "NA": "np.nan",
    "pi": "np.pi",
    "Inf": "np.inf",
    "!": "~",
}
_NUMPY = {
    **{name: name for name in ("log2", "log10", "log1p", "exp", "expm1", "sqrt", "floor", "sign")},
    **{name: name for name in ("sin", "cos", "tan", "tanh", "mean", "median")},
    **{"ceiling": "ceil", "asinh": "arcsinh", "asin": "arcsin", "atan": "arctan"},
    **{"ifelse": "where", "pmin": "minimum", "pmax": "maximum"},
}


def _call(function: str, *arguments: str, **keywords: str | None) -> str:
    named = [f"{key}={value}" for key, value in keywords.items() if value is not None]
    return f"{function}({', '.join([*arguments, *named])})"


def _log(x: str, base: str | None = None) -> str:
    return f"np.log({x})" if base is None else f"I(np.log({x}) / np.log({base}))"


# Each takes the text of R's arguments, under R's names.
_FUNCTIONS: dict[str, Callable[..., str]] = {
    "log": _log,
    "sd": lambda x: f"np.std({x}, ddof=1)",
    "c": lambda *items: f"[{', '.join(items)}]",
    "factor": lambda x, levels=None: _call("C", x, levels=levels),
    "ordered": lambda x, levels=None: _call("C", x, "Poly", levels=levels),
    "as.factor": lambda x: f"C({x})",
    "as.character": lambda x: f"C({x})",
    "as.ordered": lambda x: f"C({x}, Poly)",
    "as.numeric": lambda x: f"np.asarray({x}, float)",
    "as.integer": lambda x: f"np.trunc(np.asarray({x}, float))",
    "interaction": lambda *factors: ":".join(f"C({each})" for each in factors),
    "cut": lambda x, breaks: f"pd.cut({x}, {breaks})",
    "ns": lambda x, df=None, knots=None: _call("cr", x, df=df, knots=knots, constraints="'center'"),
}


def rewrite(text: str, table: Table, namespace: Any, *, is_formula: bool = True) -> str | None:
    """Advice on how to write a formula or an expression; None if it has none of R's habits."""
    rewriter = _Rewriter(table, namespace)
    parts = rewriter.arguments(iter(_TOKEN.findall(text)), is_python=not is_formula)
    if not rewriter.habits:
        return None
    # An offset has left an empty place in the sum.
    written = re.sub(r"\s*\+\s*\0|\0\s*\+\s*", "", ", ".join(parts)).replace("\0", "1")
    advice = f"Write {written!r}"
    if rewriter.offsets:
        advice += f", and pass offset={' + '.join(rewriter.offsets)!r}"
    imports = [
        f"import {module} as {alias}"
        for alias, module in (("np", "numpy"), ("pd", "pandas"))
        if re.search(rf"\b{alias}\.", advice) and namespace.get(alias) is None
    ]
    after = f", after {' and '.join(imports)}" if imports else ""
    return f"This is R's notation ({', '.join(dict.fromkeys(rewriter.habits))}). {advice}{after}."


class _Rewriter:
    """Rewrites tokens from the innermost brackets outwards, and notes each habit that it meets."""

    def __init__(self, table: Table, namespace: Any) -> None:
        self.table, self.namespace = table, namespace
        self.habits: list[str] = []
        self.offsets: list[str] = []

    def arguments(self, tokens: Iterator[str], is_python: bool) -> list[str]:
        """What stands between the commas, up to the closing bracket."""
        arguments: list[list[str]] = [[]]
        for token in tokens:
            parts = arguments[-1]
            if token in (")", "]"):
                break
            if token == ",":
                arguments.append([])
            elif token == "[":
                parts.append(f"[{', '.join(self.arguments(tokens, True))}]")
            elif token == "(":
                name = parts.pop() if parts and re.fullmatch(_NAME, parts[-1]) else ""
                parts.append(self.call(name, self.arguments(tokens, is_python or bool(name))))
            else:
                parts.append(token)
        return [self.join(parts, is_python) for parts in arguments]

    def join(self, parts: list[str], is_python: bool) -> str:
        """One argument, with R's words and its two operators rewritten."""
        done: list[str] = []
        remaining = (self.word(part) for part in parts)
        for part in remaining:
            if part not in ("^", "%in%"):
                done.append(part)
                continue
            self.habits.append(part)
            while done and done[-1].isspace():
                done.pop()
            left = done.pop() if done else ""
            right = next((each for each in remaining if not each.isspace()), "")
            if part == "%in%":
                done.append(f"{left}.isin({right})" if is_python else f"{right}:{left}")
            elif not is_python and not right[:1].isdigit() and right[:1] not in "-.(":
                done.append(f"{left}:{right}")  # fixest's combination of two factors
            elif is_python or left == "." or (left[:1] == "(" and not _is_one_term(left)):
                done.append(f"{left}**{right}")
            else:
                done.append(f"I({left}**{right})")
        return "".join(done).strip()

    def word(self, token: str) -> str:
        if token[:1] == "`" and len(token) > 1:
            self.habits.append("backticks")
            return f"Q({token[1:-1]!r})"
        if "$" in token and re.fullmatch(_NAME, token) and token not in self.table:
            self.habits.append("$")
            token = token.rpartition("$")[2]
        if token in self.table:
            is_dotted = re.fullmatch(_NAME, token) and not token.isidentifier()
            return f"Q({token!r})" if is_dotted else token
        if token in _WORDS and self.namespace.get(token) is None:
            self.habits.append(token)
            return _WORDS[token]
        return token

    def call(self, name: str, arguments: list[str]) -> str:
        named = [_KEYWORD.fullmatch(argument) for argument in arguments]
        given = [argument for argument, match in zip(arguments, named, strict=True) if not match]
        keywords = {match[1]: match[2] for match in named if match}
        for key, value in keywords.items():
            if value in ("T", "F") and value not in self.table:
                self.habits.append(value)
                keywords[key] = str(value == "T")
        functions = _FUNCTIONS | {"offset": self.offset, "relevel": self.relevel}
        if name in _NUMPY:
            functions[name] = lambda *values: _call(f"np.{_NUMPY[name]}", *values)
        if name in functions and not callable(self.namespace.get(name)):
            with suppress(TypeError):  # It has arguments for which there is no counterpart.
                written = functions[name](*given, **keywords)
                self.habits.append(name)
                return written
        return _call(name, *given, **keywords)

    def offset(self, value: str) -> str:
        self.offsets.append(value)
        return "\0"

    def relevel(self, x: str, ref: str) -> str:
        x = re.sub(r"^C\((\w+)\)$", r"\1", x)
        label = ref.strip("'\"")
        if label == ref:
            raise TypeError("R counts levels from 1, and Treatment takes a number as a label.")
        # R spells every level as text.
        is_number = x in self.table and holds_numbers(self.table[x])
        return f"C({x}, Treatment({label if is_number else ref}))"


def _is_one_term(bracket: str) -> bool:
    """Whether a bracket holds one variable, like ``(x - 40)``, whose power is then arithmetic."""
    operands = re.split(r"[-+*/]", bracket[1:-1])
    return sum(not re.fullmatch(r"\s*(\d[\d.]*)?\s*", each) for each in operands) < 2 and (
        bracket[1:-1].strip() != "."
    )
