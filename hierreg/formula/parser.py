"""Parse a formula into its response, fixed-effects terms and random-effects terms.

The term algebra is Wilkinson and Rogers's (1973), as Patsy implements it. The bars are lme4's.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from math import comb
from tokenize import TokenError
from typing import Any

from patsy import Origin, PatsyError, Term
from patsy.desc import Evaluator, IntermediateExpr
from patsy.parse_formula import Operator, parse_formula

from hierreg.errors import FormulaError, LimitError
from hierreg.formula.limits import MAX_FORMULA_LENGTH, MAX_INTERACTION_ORDER, MAX_NESTING, MAX_TERMS

# A term is the code of each expression that it multiplies; the intercept has none.
Terms = tuple[tuple[str, ...], ...]
Span = tuple[int, int]

# Patsy never sees `||` as one token, so it is read as a binary bar followed by a unary one.
_BARS = [Operator("|", 2, 50), Operator("|", 1, 50)]
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
_CONTEXT = 60
_MAX_PRODUCTS = 10 * MAX_TERMS
_TOO_MANY_TERMS = f"The formula expands to too many terms; the limit is {MAX_TERMS:,}."
_TOO_DEEP = f"The formula is nested more than {MAX_NESTING} levels deep."
_HIGH_ORDER = f"An interaction may have at most {MAX_INTERACTION_ORDER} factors."


@dataclass(frozen=True)
class Bar:
    """One random-effects term, ``terms | groups``.

    Attributes
    ----------
    terms, groups : Terms
        What stands left and right of the bar.
    correlated : bool
        False for ``||``.
    implicit : bool
        True for ``y ~ x | g`` without parentheses, where every fixed effect also varies by group.
    span : pair of int
        Where it stands in the formula's text.
    """

    terms: Terms
    groups: Terms
    correlated: bool
    implicit: bool
    span: Span


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes
    ----------
    typed, text : str
        As it was given, and on one line.
    response : str
    terms : Terms
        The terms of the fixed effects.
    predictors : tuple of str
        The expressions in `terms` and left of any bar.
    factors : dict
        Each grouping factor's bars, by the expressions that it combines.
    spans : dict
        Where each expression first stands in `text`, including those that ``-`` removes.
    has_dot : bool
        Whether ``.`` stands for some of the data's columns.
    absorbed : Terms
        The expressions that each absorbed factor combines.
    """

    typed: str
    text: str
    response: str
    terms: Terms
    predictors: tuple[str, ...]
    factors: dict[tuple[str, ...], list[Bar]]
    spans: dict[str, Span]
    has_dot: bool
    absorbed: Terms = ()

    def error(self, message: object, span: Span | None = None) -> FormulaError:
        """An error that shows the formula with carets under `span`, or under all of it."""
        return FormulaError(_with_carets(str(message), self.text, span or (0, len(self.text))))

    @contextmanager
    def locating_errors(self, code: str) -> Iterator[None]:
        """Add the position of the expression `code` in the formula to its errors."""
        try:
            yield
        except FormulaError as error:
            if code not in self.spans:  # It is the weights, the offset or an absorbed factor.
                raise
            raise self.error(error, self.spans[code]) from error.__cause__


def parse(formula: str, dot: tuple[str, ...] = ()) -> Formula:
    """Parse `formula`, in which ``.`` stands for the terms in `dot`."""
    if not isinstance(formula, str):
        raise FormulaError(
            f"The formula must be a string such as 'y ~ x | g', not {type(formula).__name__}."
        )
    if len(formula) > MAX_FORMULA_LENGTH:
        raise LimitError(
            f"The formula has {len(formula):,} characters; the limit is {MAX_FORMULA_LENGTH:,}. "
            "Pass so many columns as arrays."
        )
    return _parse(formula, dot)


def require_quoted(formula: str, columns: Iterable[Hashable]) -> None:
    """Refuse to read a column's name, such as post-test or age.T, as operators or as code."""
    text = _on_one_line(formula)
    awkward = (name for name in columns if isinstance(name, str) and not name.isidentifier())
    if not (found := [name for name in awkward if name in text]):
        return
    code = _QUOTED.sub(lambda quoted: " " * len(quoted[0]), text)
    for name in sorted(found, key=len, reverse=True):
        # A column named 0 or - must not forbid the formula's own 0 or -.
        if name not in code or name != name.strip() or not re.search(r"[^\W\d]", name):
            continue
        if match := re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", code):
            message = (
                f"The data have a column {name!r}. Write it as Q({name!r}). If you do not mean "
                "that column, drop it or space the formula differently."
            )
            raise FormulaError(_with_carets(message, text, match.span()))


def summed_response(typed: str) -> tuple[str, str, str] | None:
    """The two terms and the right side of ``a + b ~ ...`` or ``cbind(a, b) ~ ...``; else None."""
    left, _, right = _on_one_line(typed).partition("~") if isinstance(typed, str) else ("",) * 3
    try:
        tree = ast.parse(left.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None
    if isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.Add):
        parts = [] if isinstance(tree.left, ast.BinOp) else [tree.left, tree.right]
    else:
        is_cbind = isinstance(tree, ast.Call) and ast.unparse(tree.func) == "cbind"
        parts = tree.args if isinstance(tree, ast.Call) and is_cbind else []
    if len(parts) != 2:
        return None
    first, second = (
        f"({ast.unparse(part)})" if isinstance(part, ast.BinOp) else ast.unparse(part)
        for part in parts
    )
    return first, second, right


def _on_one_line(typed: str) -> str:
    return re.sub(r"[\t\n\r\f\v\xa0]", " ", typed).strip()


@lru_cache(maxsize=64)
def _parse(typed: str, dot: tuple[str, ...]) -> Formula:
    text = _on_one_line(typed)
    whole = (0, len(text))
    brackets = re.findall(r"[][(){}]", _QUOTED.sub("", text))
    if max(accumulate(1 if b in "([{" else -1 for b in brackets), default=0) > MAX_NESTING:
        raise LimitError(_with_carets(_TOO_DEEP, text, whole))
    try:
        tree = parse_formula(text, _BARS)
    except PatsyError as error:
        raise _translate(error, text) from None
    except (TokenError, SyntaxError, AssertionError, ValueError, IndexError):
        # Patsy trips over some of what Python's tokenizer makes of stray characters.
        raise FormulaError(_with_carets("The formula cannot be read.", text, whole)) from None
    algebra = _Algebra(text, dot)
    try:
        response, terms, bars = algebra.read(tree)
    except PatsyError as error:
        raise _translate(error, text) from None
    sides = [terms, *(bar.terms for bar in bars)]
    predictors = tuple(dict.fromkeys(code for side in sides for term in side for code in term))
    factors, has_dot = _by_factor(bars), algebra.n_dots > 0
    return Formula(typed, text, response, terms, predictors, factors, algebra.spans, has_dot)


def _by_factor(bars: list[Bar]) -> dict[tuple[str, ...], list[Bar]]:
    """The bars of each grouping factor; ``a:b`` and ``b:a`` are the same one."""
    spellings: dict[frozenset[str], tuple[str, ...]] = {}
    factors: dict[tuple[str, ...], list[Bar]] = {}
    for bar in bars:
        for group in bar.groups:
            factors.setdefault(spellings.setdefault(frozenset(group), group), []).append(bar)
    return factors


def _with_carets(message: str, text: str, span: Span) -> str:
    """Add the part of the formula around `span` to a message, with carets below it."""
    start, end = span[0], min(span[1], span[0] + 2 * _CONTEXT)
    first = max(start - _CONTEXT, 0)
    carets = " " * (start - first) + "^" * max(end - start, 1)
    return f"{message}\n    {text[first : end + _CONTEXT]}\n    {carets}"


def _translate(error: Any, text: str) -> FormulaError:
    """Patsy's error as a `FormulaError` that shows where in the formula it is."""
    span = _span(error) if isinstance(error.origin, Origin) else (0, len(text))
    if text[span[0] :].lstrip().startswith("`"):
        return FormulaError(_with_carets("Quote a column's name as Q('its name').", text, span))
    return FormulaError(_with_carets(error.message[:1].upper() + error.message[1:], text, span))


def _span(node: Any) -> Span:
    return node.origin.start, node.origin.end


def _is_bar(node: Any) -> bool:
    return bool(node.type == "|" and len(node.args) == 2)


def _is_enclosed(bar: Any) -> bool:
    """Whether a bar stands in parentheses, which start before its left operand does."""
    return bool(bar.origin.start < bar.args[0].origin.start)


def _with_intercept(side: Any) -> Terms:
    """The terms of one side of a bar, led by the intercept unless that was removed."""
    terms = tuple(term.factors for term in side.terms)
    return terms if side.intercept_removed else ((), *terms)


class _Algebra:
    """Expands a parse tree into terms by Patsy's rules, adding bars and limits on size."""

    def __init__(self, text: str, dot: tuple[str, ...]) -> None:
        self.text, self.dot, self.n_dots = text, dot, 0
        self.spans: dict[str, Span] = {}
        self.products = 0
        # Patsy evaluates one operator at a time here, on operands that are already known.
        self.patsy = Evaluator()
        self.patsy.add_op("KNOWN", 0, lambda _, node: node.value)

    def read(self, tree: Any) -> tuple[str, Terms, list[Bar]]:
        """The response, the fixed-effects terms, and the bars."""
        if len(tree.args) < 2:
            raise PatsyError("The formula needs a response, as in 'y ~ x | g'.", tree)
        left, right = tree.args
        if left.type != "PYTHON_EXPR" or left.token.extra == ".":
            raise PatsyError(
                "The response must be one column or expression. Put arithmetic inside I(...), "
                "and pass weights as weights=.",
                left,
            )
        self.evaluate(left)
        implicit = _is_bar(right) and not _is_enclosed(right)
        enclosed: list[Any] = []
        terms = _with_intercept(self.evaluate(right.args[0] if implicit else right, enclosed))
        bars = [self.bar(right, terms)] if implicit else []
        bars += [self.bar(node, None) for node in enclosed]
        if sum(len(bar.terms) * len(bar.groups) for bar in bars) > _MAX_PRODUCTS:
            raise self.limit(_TOO_MANY_TERMS, right)
        return left.token.extra, terms, bars

    def bar(self, node: Any, shared: Terms | None) -> Bar:
        """Read one bar. `shared` holds the fixed-effects terms if it has no parentheses."""
        left, right = node.args
        double = right.type == "|" and len(right.args) == 1
        terms = _with_intercept(self.evaluate(left)) if shared is None else shared
        n_dots = self.n_dots
        groups = self.evaluate(right.args[0] if double else right)
        if groups.intercept or groups.intercept_removed or not groups.terms or self.n_dots > n_dots:
            raise PatsyError("Only grouping columns may follow the bar.", right)
        factors = tuple(term.factors for term in groups.terms)
        return Bar(terms, factors, not double, shared is not None, _span(node))

    def evaluate(self, node: Any, bars: list[Any] | None = None, depth: int = 0) -> Any:
        """Expand `node` into terms. Bars go to `bars`, and are an error where that is None."""
        if depth > MAX_NESTING:
            raise self.limit(_TOO_DEEP, node)
        if node.type == "PYTHON_EXPR":
            is_dot = node.token.extra == "."
            self.n_dots += is_dot
            codes = self.dot if is_dot else (node.token.extra,)
            for code in codes:
                self.spans.setdefault(code, _span(node))
            return IntermediateExpr(False, None, False, [Term([code]) for code in codes])
        if node.type == "|":
            if bars is None or not _is_bar(node) or not _is_enclosed(node):
                raise PatsyError(
                    "A bar cannot stand here. Write 'y ~ x | a + b', or add terms in "
                    "parentheses, as in 'y ~ x + (x | a) + (1 | b)'.",
                    node.token,
                )
            bars.append(node)
            return IntermediateExpr(False, None, False, [])
        if node.type == "~":
            raise PatsyError("A formula has only one '~'.", node.token)
        if node.type in "+-" and len(node.args) == 2:
            result = self.add_up(node, bars, depth + 1)
        else:
            result = self.multiply(node, depth + 1)
        if len(result.terms) > MAX_TERMS:
            raise self.limit(_TOO_MANY_TERMS, node)
        return result

    def add_up(self, node: Any, bars: list[Any] | None, depth: int) -> Any:
        """Evaluate a chain of + and - in a loop; Patsy's recursion is quadratic and overflows."""
        steps = []
        while node.type in "+-" and len(node.args) == 2:
            steps.append((node.type == "+", node.args[1]))
            node = node.args[0]
        first = self.evaluate(node, bars, depth)
        terms = dict.fromkeys(first.terms)
        intercept, removed = first.intercept, first.intercept_removed
        for plus, operand in reversed(steps):
            value = self.evaluate(operand, bars if plus else None, depth)
            if value.intercept or operand.type == "ZERO":
                intercept = plus == value.intercept
                removed = not intercept
            for term in value.terms:
                if plus:
                    terms.setdefault(term)
                else:
                    terms.pop(term, None)
        return IntermediateExpr(intercept, node.origin, removed, terms)

    def multiply(self, node: Any, depth: int) -> Any:
        """Let Patsy apply any other operator, after checking the size of its result."""
        sizes, n_dots = [], self.n_dots
        for operand in node.args[: 1 if node.type == "**" else 2]:
            if len(node.args) == 2 or node.type == "+":
                operand.value = self.evaluate(operand, None, depth)
                operand.type, operand.args = "KNOWN", []
                sizes.append(len(operand.value.terms))
        if node.type == "**" and sizes == [1] and self.n_dots == n_dots:
            raise PatsyError("This is the term itself. For a power write I(x**2).", node)
        if node.type == "**" and node.args[1].type == "NUMBER":
            power = int(min(sizes[0], max(1, float(node.args[1].token.extra))))
            if power > MAX_INTERACTION_ORDER:
                raise self.limit(_HIGH_ORDER, node)
            self.products += sizes[0] * sum(comb(sizes[0], k) for k in range(1, power))
        elif len(sizes) == 2:
            self.products += sizes[0] * sizes[1]
        if self.products > _MAX_PRODUCTS:
            raise self.limit(_TOO_MANY_TERMS, node)
        result = self.patsy.eval(node)
        if any(len(term.factors) > MAX_INTERACTION_ORDER for term in result.terms):
            raise self.limit(_HIGH_ORDER, node)
        return result

    def limit(self, message: str, node: Any) -> LimitError:
        return LimitError(_with_carets(message, self.text, _span(node)))
