"""Compile the Python code of one expression in a formula, such as ``np.log(x + 1)``.

Each name is resolved once, to a column of the data, a variable of the caller or a built-in
function, and is replaced by a generated identifier. The same walk over the syntax tree records the
facts in `CompiledExpression`, which spare later checks on the data.
"""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Container, Hashable
from difflib import get_close_matches
from types import ModuleType
from typing import Any

import numpy as np
import patsy.builtins

from hierreg.errors import FormulaError, LimitError, listing
from hierreg.formula.compiled_expression import CompiledExpression, TransformCall
from hierreg.formula.polynomials import poly
from hierreg.formula.transforms import StatefulTransform, find_transform

_PATSY = {name: vars(patsy.builtins)[name] for name in patsy.builtins.__all__}
_BUILT_IN = vars(builtins) | _PATSY | {"poly": poly}
# `lag_calls` computes these beforehand, as columns that are named by the text of the call.
PANEL_FUNCTIONS = ("lag", "diff", "initial", "unit_mean")
_ABSENT = object()
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.NamedExpr)
# Nodes that, on arrays, act on each row by itself. Calls and attributes are judged one by one.
_ELEMENTWISE = (
    *(ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Constant, ast.keyword),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.Mod, ast.FloorDiv, ast.BitAnd, ast.BitOr),
    *(ast.unaryop, ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Load),
)
_STATISTICS = {"mean", "median", "std", "var", "min", "max", "sum"}
# Calls that handle missing values themselves. The carriers fill them from other rows.
_CARRIERS = {"ffill", "bfill", "interpolate"}
_FILLERS = _CARRIERS | {
    *("fillna", "combine_first", "nan_to_num"),
    *("isna", "isnull", "notna", "notnull", "isnan", "isfinite"),
}


def compile_source(
    source: str,
    columns: Container[Hashable],
    namespace: Any,
    adopt: Callable[[str, Any], bool] = lambda name, value: False,
) -> CompiledExpression:
    """Compile `source`, looking each name up in `columns`, then `namespace`, then the built-ins.

    `adopt` is called with each name and value that is taken from `namespace`. It returns True if it
    has added the value to the data, after which the name counts as a column.
    """
    resolver = _NameResolver(source, columns, namespace, adopt)
    try:
        tree = ast.fix_missing_locations(resolver.visit(parse_source(source)))
        resolver.compiled.code = compile(tree, "<formula>", "eval")
        resolver.compiled.bare = getattr(tree.body, "id", None) in resolver.compiled.columns
    except SyntaxError as error:
        raise _invalid(error) from None
    except RecursionError:
        raise _too_long() from None
    return resolver.compiled


def split_categorical(source: str, namespace: Any) -> tuple[str, str | None] | None:
    """Split ``C(x, ...)`` into ``x`` and ``C(None, ...)``; the second only if it has options.

    The options matter to the fit alone, so prediction needs nothing that they name.
    """
    if not source.endswith(")"):
        return None
    call = parse_source(source).body
    if not isinstance(call, ast.Call) or not call.args or isinstance(call.args[0], ast.Starred):
        return None
    if _NameResolver(source, (), namespace).function(call.func) is not patsy.builtins.C:
        return None
    data, call.args[0] = segment(source, call.args[0]), ast.Constant(None)
    return data, ast.unparse(call) if len(call.args) + len(call.keywords) > 1 else None


def _unknown_name_hint(unknown: str, source: str, names: Any) -> str:
    """Suggest which of the data's column `names` was meant by the name `unknown` in `source`."""
    texts = [name for name in names if isinstance(name, str)]
    awkward = [name for name in texts if not name.isidentifier() and name.strip() in source]
    recased = [name for name in texts if name.casefold() == unknown.casefold()]
    close = awkward or recased or get_close_matches(unknown, texts, 1)
    if not close:
        return f" The columns are {listing(list(names))}." if len(names) else ""
    return f" Did you mean {close[0] if close[0].isidentifier() else f'Q({close[0]!r})'}?"


def parse_source(source: str) -> ast.Expression:
    """The syntax tree of an expression, or a `FormulaError`."""
    try:
        return ast.parse(source, mode="eval")
    except (SyntaxError, ValueError) as error:
        raise _invalid(error) from None
    except (RecursionError, MemoryError):
        raise _too_long() from None


def _invalid(error: Exception) -> FormulaError:
    return FormulaError(
        f"This is not a Python expression ({getattr(error, 'msg', error)}). Write a column "
        "whose name has spaces or signs as Q('its name')."
    )


def _too_long() -> LimitError:
    return LimitError("An expression in the formula is too long. Compute it as a column.")


def segment(source: str, node: ast.expr) -> str:
    """The text of a node as it was typed. Python's parser normalises names: µ becomes μ."""
    return source.encode()[node.col_offset : node.end_col_offset].decode()


def _as_number(value: Any) -> Any:
    """Convert booleans to 0.0 and 1.0. In NumPy their sum is "or", and their exp a float16."""
    is_boolean = getattr(getattr(value, "dtype", None), "kind", None) == "b"
    return value.astype(np.float64) if is_boolean else value


def _negated(value: Any) -> Any:
    """Apply ~ as "not", also to conditions stored as 0 and 1, whose bits Python would flip."""
    if getattr(getattr(value, "dtype", None), "kind", "b") == "b":
        return ~value
    if not ((value == 0) | (value == 1)).all():
        raise FormulaError("~ negates a condition, but here meets other values than 0 and 1.")
    return value == 0


class _NameResolver(ast.NodeTransformer):
    """Replaces each name by a generated identifier, and fills in a `CompiledExpression`.

    Every use of a name is resolved by itself, so ``C(C)`` works when a column is named ``C``.
    `inside_i` is true within ``I(...)``. `in_option` is true within a keyword argument or a lookup
    table, whose values are settings rather than a value per row.
    """

    def __init__(
        self,
        source: str,
        columns: Container[Hashable],
        namespace: Any,
        adopt: Callable[[str, Any], bool] = lambda name, value: False,
    ) -> None:
        self.source, self.columns, self.namespace, self.adopt = source, columns, namespace, adopt
        self.compiled = CompiledExpression()
        self.inside_i = False
        self.in_option = False

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, _SCOPES):
            raise FormulaError(
                "A formula cannot hold lambdas, comprehensions or assignments. Define a function."
            )
        if isinstance(node, ast.BitXor):
            raise FormulaError(
                "In Python ^ is exclusive or. For a power write I(x**2), and for interactions "
                "(a + b)**2."
            )
        if not isinstance(node, _ELEMENTWISE) and not self.in_option:
            self.compiled.elementwise = False
        return super().generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.BitOr | ast.BitAnd) and not self.inside_i:
            operands = (side for side in (node.left, node.right) if isinstance(side, ast.Name))
            self.compiled.bitwise.update(side.id for side in operands if side.id in self.columns)
        self.compiled.divides |= isinstance(node.op, ast.Mod | ast.FloorDiv)
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            # If one operand is a number, NumPy converts the other one too.
            node.right = self.as_number(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Invert):
            return ast.Call(self.constant(_negated), [node.operand], [])
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.ops[0], ast.Eq | ast.NotEq):
            self.note_comparison(node.left, node.comparators[:1])
        else:
            self.note_ranking(node.left, *node.comparators)
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        outer, self.in_option = self.in_option, True
        self.generic_visit(node)
        self.in_option = outer
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        typed = segment(self.source, node)
        return self.variable(typed if typed in self.columns else node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        member = self.module_member(node)
        return self.generic_visit(node) if member is _ABSENT else self.constant(member)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if getattr(node.func, "id", None) in PANEL_FUNCTIONS:
            if (text := segment(self.source, node)) in self.columns:
                return self.variable(text)
            if self.function(node.func) is _ABSENT:
                raise FormulaError(
                    f"{text} needs each row's unit and time. Pass them to hierreg.ridge, as in "
                    "panel=('state', 'year')."
                )
        function = self.function(node.func)
        if function is patsy.builtins.Q and len(node.args) == 1 and not node.keywords:
            return self.variable(self.quoted_name(node.args[0]))
        is_statistic = getattr(node.func, "attr", "").removeprefix("nan") in _STATISTICS
        # Only a call on one whole column is a statistic: a further argument may be an axis.
        is_statistic &= len(node.args) + len(node.keywords) == (function is not _ABSENT)
        columns_before, position = len(self.compiled.columns), len(self.compiled.transforms)
        called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        transform = find_transform(function)
        if transform is not None:
            node.func = self.identifier(self.compiled.transforms, "transform", transform)
        else:
            node.func = self.visit(node.func) if function is _ABSENT else self.constant(function)
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        is_identity = function is patsy.builtins.I
        if isinstance(function, np.ufunc) and len(node.args) > function.nin:
            raise FormulaError(
                f"{function.__name__} takes {function.nin} value{'s' * (function.nin > 1)}, and "
                "would only overwrite a further one. Nest or combine the calls, as in "
                "np.maximum(a, np.maximum(b, c)) or I(np.log(x) / np.log(base))."
            )
        if not (is_ufunc or is_identity or (transform and transform.n_arrays != 0)):
            self.compiled.elementwise = False
        outer, self.inside_i = self.inside_i, self.inside_i or is_identity
        # A lookup table is not a column, even if it has as many entries as the data have rows.
        is_lookup = getattr(node.func, "attr", None) in ("map", "replace", "isin")
        in_option, self.in_option = self.in_option, self.in_option or is_lookup
        node.args = [self.visit(arg) for arg in node.args]
        self.in_option = in_option
        if is_ufunc and not any("?->" in types for types in function.types):
            node.args = [a if isinstance(a, ast.Starred) else self.as_number(a) for a in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        self.inside_i = outer
        if isinstance(node.func, ast.Attribute) and node.args:
            if node.func.attr == "isin":
                self.note_comparison(node.func.value, getattr(node.args[0], "elts", []))
            elif node.func.attr in ("between", "lt", "le", "gt", "ge"):
                self.note_ranking(node.func.value)
        if transform is not None:
            self.compiled.transform_calls[position] = self.transform_call(node, position, transform)
        if is_statistic and not self.in_option and len(self.compiled.columns) > columns_before:
            self.compiled.aggregates = True
        if called in _FILLERS:
            self.compiled.filled.update([*self.compiled.columns.values()][columns_before:])
            self.compiled.aggregates |= called in _CARRIERS
        return node

    def note_comparison(self, subject: ast.expr, options: list[ast.expr]) -> None:
        """Record that a column is tested for equality with some literals."""
        if isinstance(subject, ast.Name) and subject.id in self.compiled.columns:
            literals = [option.value for option in options if isinstance(option, ast.Constant)]
            self.compiled.compared += [(self.compiled.columns[subject.id], x) for x in literals]

    def note_ranking(self, *operands: ast.expr) -> None:
        """Record the columns among the operands of an inequality."""
        keys, columns = (getattr(operand, "id", "") for operand in operands), self.compiled.columns
        self.compiled.ranked.update(columns[key] for key in keys if key in columns)

    def transform_call(
        self, call: ast.Call, position: int, transform: StatefulTransform
    ) -> TransformCall:
        """Describe the call of a stateful transform, whose arguments have been visited."""
        options = [*call.args[transform.n_arrays or len(call.args) :]]
        options += [keyword.value for keyword in call.keywords if keyword.arg != "x"]
        names = {getattr(node, "id", None) for option in options for node in ast.walk(option)}
        inner = range(position + 1, len(self.compiled.transforms))
        return TransformCall(
            segment(self.source, call), inner, not names.isdisjoint(self.compiled.columns)
        )

    def function(self, node: ast.expr) -> Any:
        """What is being called, if that is a plain name or a member of a module."""
        if isinstance(node, ast.Attribute):
            return self.module_member(node)
        if not isinstance(node, ast.Name):
            return _ABSENT
        if callable(self.namespace.get(node.id)):
            return self.compiled.names.setdefault(node.id, self.namespace[node.id])
        return _BUILT_IN.get(node.id, _ABSENT)

    def module_member(self, node: ast.Attribute) -> Any:
        """The value of an attribute such as ``np.log``, or `_ABSENT` if it is not in a module."""
        base = node.value
        if isinstance(base, ast.Attribute):
            module = self.module_member(base)
        else:
            module = self.namespace.get(base.id) if isinstance(base, ast.Name) else None
        if not isinstance(module, ModuleType) or not hasattr(module, node.attr):
            return _ABSENT
        if isinstance(base, ast.Name):
            self.compiled.names[base.id] = module
        return getattr(module, node.attr)

    def quoted_name(self, node: ast.expr) -> Any:
        """The column's name that is the argument of ``Q(...)``."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name) and isinstance(self.namespace.get(node.id), str):
            return self.compiled.names.setdefault(node.id, self.namespace[node.id])
        raise FormulaError("Q takes a column's name in quotes, as in Q('unit price').")

    def variable(self, name: Any) -> ast.Name:
        """The identifier for a name that is not called: a column if possible, else a constant."""
        value = _ABSENT if name in self.columns else self.namespace.get(name, _ABSENT)
        if name in self.columns or (
            value is not _ABSENT and not self.in_option and self.adopt(name, value)
        ):
            self.compiled.elementwise &= not self.in_option
            return self.identifier(self.compiled.columns, "column", name)
        if value is _ABSENT:
            value = _BUILT_IN.get(name, _ABSENT)
        else:
            self.compiled.names[name] = value
            self.compiled.elementwise &= self.in_option or np.isscalar(value)
        # A whole term such as id or time means a column, not Python's function or a module.
        is_code = callable(value) or isinstance(value, ModuleType)
        if value is not _ABSENT and not (is_code and name == self.source):
            return self.constant(value)
        hint = _unknown_name_hint(str(name), self.source, getattr(self.columns, "names", ()))
        raise FormulaError(f"{name!r} is neither a column of the data nor a variable.{hint}")

    def as_number(self, node: ast.expr) -> ast.Call:
        return ast.Call(self.constant(_as_number), [node], [])

    def constant(self, value: Any) -> ast.Name:
        return self.identifier(self.compiled.constants, "constant", value)

    @staticmethod
    def identifier(slots: dict[str, Any], prefix: str, value: Any) -> ast.Name:
        """Store `value` in `slots` under a new identifier, and return the node that reads it."""
        key = f"{prefix}{len(slots)}"
        slots[key] = value
        return ast.Name(key, ast.Load())
