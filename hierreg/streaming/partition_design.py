"""Learn a design from a formula and rows that come in partitions, in as few passes as it allows.

Each partition runs the steps of `from_formula`, and gives back only what merges: distinct values
and summaries for transforms.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from hierreg.data.columns import Column
from hierreg.data.distinct import distinct, unite, unite_categories
from hierreg.data.frames import InputFrame, RowView
from hierreg.data.usable_rows import RowCounts
from hierreg.errors import DataError, FormulaError
from hierreg.formula.call import ExpressionKey, ModelCall, resolve_call, with_expressions
from hierreg.formula.encoder import Encoder, columns_of, required_by
from hierreg.formula.expression import Expression
from hierreg.formula.factor_evaluation import (
    EvaluatedExpression,
    ResolvedExpression,
    evaluate_on_training,
    means_nan_as_missing,
)
from hierreg.formula.formula_design import assemble, evaluate_all
from hierreg.formula.parser import Formula
from hierreg.formula.probes import unite_probes
from hierreg.formula.transform_statistics import (
    TransformStatistics,
    collect_statistics,
    for_no_rows,
    require_mergeable,
)
from hierreg.formula.transforms import State
from hierreg.formula.weights_offset import select_rows

T = TypeVar("T")
K = TypeVar("K")
# Trying rows on their own would show most of these too, but not in a partition of equal rows.
_ACROSS_ROWS = re.compile(
    r"\.(shift|diff|pct_change|rank|cum(sum|prod|min|max|count)|rolling|expanding|ewm|groupby"
    r"|[fb]fill|interpolate|quantile|qcut|factorize)\("
)


class _TransformKey(NamedTuple):
    """An expression, and the place of a transform in it."""

    key: ExpressionKey
    position: int


class Partition(NamedTuple):
    """One partition, with its weights and offset as `from_formula` takes them."""

    data: Any
    extras: dict[str, Any]


class Partitions(Protocol):
    """Rows that can be read any number of times, but only one partition at a time."""

    @property
    def template(self) -> Partition:
        """The columns without rows. A Categorical has no categories if they are not known."""

    def fold(
        self,
        columns: Sequence[Hashable],
        task: Callable[[Partition], T],
        merge: Callable[[Sequence[T]], T],
        purpose: str,
    ) -> T:
        """Run `task` on the `columns` of every partition, and merge the results in their order."""


def from_partitions(call: ModelCall, partitions: Partitions) -> Encoder:
    """Learn the encoder that `from_formula` would from all the rows, but for the groups' labels.

    Plain numeric terms are settled by the columns' types, without reading a row.
    """
    data, extras = partitions.template
    # A Dask Series among the extras is replaced by its counterpart without rows.
    call, table = replace(call, **extras), InputFrame(data)
    parsed, resolved = resolve_call(call, table)
    columns = required_by(each.expression for each in resolved.values())
    # This refuses bad arguments before any row is read.
    select_rows(table, columns, with_expressions(extras, resolved), missing=call.missing)
    for (code, _), each in resolved.items():
        with parsed.locating_errors(code):
            _require_partitionwise(each)
    resolved = _with_categories(resolved, partitions)
    evaluator = _Evaluator(parsed, resolved, partitions, table, call.missing)
    return assemble(call, parsed, evaluator.run(), 0)[0]


def count_usable_rows(encoder: Encoder, partitions: Partitions) -> RowCounts:
    """Read all partitions to find how many rows an encoder leaves out, and why."""
    task = partial(_count_partition, encoder)
    return partitions.fold(encoder.data_columns, task, _add_up, "Counting the rows")


def _add_up(tallies: Sequence[RowCounts]) -> RowCounts:
    return sum(tallies[1:], tallies[0])


def _count_partition(encoder: Encoder, partition: Partition) -> RowCounts:
    return encoder.select_training(InputFrame(partition.data), partition.extras)[0].counts


def _require_partitionwise(resolved: ResolvedExpression) -> None:
    if resolved.options is not None and resolved.options.columns:
        raise FormulaError(
            "The options of C() read the data, and would differ between partitions. Compute them "
            "beforehand, as in levels=['a', 'b']."
        )
    if resolved.expression.source is not None:
        require_mergeable(resolved.expression)
        if resolved.expression.compiled.aggregates or _ACROSS_ROWS.search(
            resolved.expression.source
        ):
            raise _not_rowwise(resolved.expression)


def _not_rowwise(expression: Expression) -> FormulaError:
    return FormulaError(
        f"{expression.name} depends on other rows, so it would mean something else in each "
        "partition. Write center(x) or standardize(x), which are learned from all the rows, or "
        "compute it as a column first."
    )


def _with_categories(
    resolved: dict[ExpressionKey, ResolvedExpression], partitions: Partitions
) -> dict[ExpressionKey, ResolvedExpression]:
    """Find the categories that code may look at, where the columns' types do not list them."""
    from_categorical = [
        item for each in resolved.values() for item in each.expression.categories.items()
    ]
    unknown = list(dict.fromkeys(name for name, (labels, _) in from_categorical if not len(labels)))
    if not unknown:
        return resolved
    merge = partial(reduce, partial(_unite_dicts, _unite_categories))
    found = partitions.fold(unknown, partial(_categories, unknown), merge, "Finding categories")

    def with_found(expression: Expression) -> Expression:
        categories = {
            name: (found[name].labels, found[name].ordered) if name in found else known
            for name, known in expression.categories.items()
        }
        return replace(expression, categories=categories)

    return {
        key: replace(each, expression=with_found(each.expression)) for key, each in resolved.items()
    }


def _categories(names: list[Hashable], partition: Partition) -> dict[Hashable, Column]:
    table = InputFrame(partition.data)
    return {name: table[name].take(np.arange(0)) for name in names if table[name].from_categorical}


def _unite_categories(name: Hashable, first: Column, second: Column) -> Column:
    return replace(first, labels=unite_categories(first, second, f"Column {name!r}"))


def _unite_dicts(unite: Callable[[K, T, T], T], a: dict[K, T], b: dict[K, T]) -> dict[K, T]:
    return a | {key: unite(key, a[key], value) if key in a else value for key, value in b.items()}


@dataclass(frozen=True)
class _PassResult:
    """What one pass found in some partitions. The columns of `seen` hold distinct values."""

    counts: RowCounts
    seen: dict[ExpressionKey, EvaluatedExpression] = field(default_factory=dict)
    statistics: dict[_TransformKey, TransformStatistics] = field(default_factory=dict)

    def merge(self, other: _PassResult) -> _PassResult:
        return _PassResult(
            self.counts + other.counts,
            _unite_dicts(_unite_learned, self.seen, other.seen),
            _unite_dicts(lambda _, a, b: a.merge(b), self.statistics, other.statistics),
        )


def _unite_learned(
    key: ExpressionKey, first: EvaluatedExpression, second: EvaluatedExpression
) -> EvaluatedExpression:
    # Where some partition needed integers, all get them.
    kept = max(first, second, key=lambda each: len(each.expression.integers))
    if first.expression.integers == second.expression.integers:
        probes = unite_probes(first.expression.probes, second.expression.probes)
        kept = replace(kept, expression=replace(kept.expression, probes=probes))
    return replace(kept, column=unite(first.column, second.column, key.code))


@dataclass(frozen=True)
class _Pass:
    """One pass over the rows.

    Attributes
    ----------
    formula : Formula
    bound : dict
        All the expressions, with the states learned so far.
    missing : {"drop", "raise"}
    masks : list of Expression
        Their gaps are left out before anything else.
    watched : list
        The expressions whose values are wanted.
    sites : dict
        The transforms whose summaries are wanted, with what earlier passes found for each.
    """

    formula: Formula
    resolved: dict[ExpressionKey, ResolvedExpression]
    missing: str
    masks: list[Expression]
    watched: list[ExpressionKey]
    transform_calls: dict[_TransformKey, State]

    @property
    def columns(self) -> list[Hashable]:
        return columns_of(each.expression for each in self.resolved.values())

    def __call__(self, partition: Partition) -> _PassResult:
        required = required_by(each.expression for each in self.resolved.values())
        extras = with_expressions(partition.extras, self.resolved)
        usable = select_rows(InputFrame(partition.data), required, extras, missing=self.missing)
        if usable.view.size:
            usable.narrow([(mask.name, mask.evaluate(usable.view)) for mask in self.masks])
        if not usable.view.size:
            return _PassResult(usable.counts)
        watched = {key: self.resolved[key] for key in self.watched}
        evaluated, kept = evaluate_all(self.formula, watched, usable)
        for (code, _), each in evaluated.items():
            if not each.expression.rowwise:
                raise self.formula.error(
                    _not_rowwise(each.expression), self.formula.spans.get(code)
                )
        if not usable.view.size:
            return _PassResult(usable.counts)
        seen = {}
        for key, each in evaluated.items():
            column = each.column if kept is None else each.column.take(kept)
            # The groups' labels are collected later, with their rows.
            column = (
                column.take(np.arange(0)) if key.is_grouper else distinct(column, each.categorical)
            )
            seen[key] = replace(each, column=column)
        return _PassResult(usable.counts, seen, self.collect_statistics(usable.view))

    def collect_statistics(self, view: RowView) -> dict[_TransformKey, TransformStatistics]:
        statistics = {}
        for transform, so_far in self.transform_calls.items():
            with self.formula.locating_errors(transform.key.code):
                expression = self.resolved[transform.key].expression
                statistics[transform] = collect_statistics(
                    expression, transform.position, so_far, view
                )
        return {
            transform: collected
            for transform, collected in statistics.items()
            if collected is not None
        }


class _Evaluator:
    """Makes passes until every transform is learned and every expression's values are known."""

    def __init__(
        self,
        formula: Formula,
        resolved: dict[ExpressionKey, ResolvedExpression],
        partitions: Partitions,
        template: InputFrame,
        missing: str,
    ) -> None:
        self.formula, self.resolved, self.partitions = formula, resolved, partitions
        self.template, self.missing = template, missing
        self.known_from_dtypes = [key for key in resolved if self._is_known_from_dtypes(key)]

    def run(self) -> dict[ExpressionKey, EvaluatedExpression]:
        seen, same_rows = self._run_passes([])
        if not same_rows:
            # A transformed term made gaps, so transforms have learned from rows that are not used.
            masks = [each.expression for each in seen.values() if each.expression.nan_is_missing]
            seen, _ = self._run_passes(masks)
        return seen | {key: self._without_rows(key) for key in self.known_from_dtypes}

    def _run_passes(
        self, masks: list[Expression]
    ) -> tuple[dict[ExpressionKey, EvaluatedExpression], bool]:
        """The expressions that need rows, and whether every pass has used the same rows."""
        self.resolved = {
            key: replace(each, expression=replace(each.expression, states={}))
            for key, each in self.resolved.items()
        }
        pending: dict[_TransformKey, State] = {
            _TransformKey(key, position): {}
            for key, each in self.resolved.items()
            if each.expression.source is not None
            for position in each.expression.compiled.transform_calls
        }
        needed = [key for key in self.resolved if key not in self.known_from_dtypes]
        seen: dict[ExpressionKey, EvaluatedExpression] = {}
        sizes = set()
        while pending or len(seen) < len(needed):
            waiting = {transform.key for transform in pending}
            watched = [key for key in needed if key not in waiting]
            transform_calls = {
                transform: state
                for transform, state in pending.items()
                if self._is_ready(transform)
            }
            task = _Pass(self.formula, self.resolved, self.missing, masks, watched, transform_calls)
            plain = {
                transform: state
                for transform, state in transform_calls.items()
                if self._is_plain(transform.key)
            }
            # With no rows, this finds the transforms that need none, and refuses bad options.
            statistics = replace(task, transform_calls=plain).collect_statistics(
                RowView(self.template)
            )
            if not statistics:
                found = self._read(task)
                seen, statistics = found.seen, found.statistics
                sizes.add(found.counts.n_used)
            for transform, collected in statistics.items():
                expression = self.resolved[transform.key].expression
                with (
                    self.formula.locating_errors(transform.key.code),
                    expression.naming_errors(RowView(self.template)),
                ):
                    pending[transform], complete = collected.finish()
                if complete:
                    expression.states[transform.position] = pending.pop(transform)
        return seen, len(sizes) <= 1

    def _read(self, task: _Pass) -> _PassResult:
        merge = partial(reduce, _PassResult.merge)
        found: _PassResult = self.partitions.fold(task.columns, task, merge, "Learning the design")
        found.counts.require_rows()
        if undefined := [
            transform.key.code
            for transform in task.transform_calls
            if transform not in found.statistics
        ]:
            raise DataError(
                f"{undefined[0]} is infinite or undefined in every row, as from the log of a "
                "value ≤ 0 or a division by zero."
            )
        return found

    def _is_ready(self, transform: _TransformKey) -> bool:
        """Whether the transforms among a transform's arguments are all learned."""
        expression = self.resolved[transform.key].expression
        inner = expression.compiled.transform_calls[transform.position].inner
        return all(position in expression.states for position in inner)

    def _is_plain(self, key: ExpressionKey) -> bool:
        """Whether an expression is a column, or arithmetic on numbers that leaves no gaps."""
        expression = self.resolved[key].expression
        return expression.source is None or (
            expression.compiled.elementwise
            and self._reads_numbers(expression)
            and not means_nan_as_missing(expression)
        )

    def _reads_numbers(self, expression: Expression) -> bool:
        return all(self.template[name].labels is None for name in expression.columns)

    def _is_known_from_dtypes(self, key: ExpressionKey) -> bool:
        """Whether the columns' types tell all that the design needs of an expression's values."""
        resolved = self.resolved[key]
        if not self._is_plain(key) or resolved.expression.changeable:
            return False
        if key.is_grouper:
            return True
        if not resolved.categorical:
            return self._reads_numbers(resolved.expression)
        if resolved.options is None:
            return False
        with self.formula.locating_errors(key.code):
            return resolved.options.run(RowView(self.template))[0].levels is not None

    def _without_rows(self, key: ExpressionKey) -> EvaluatedExpression:
        resolved = replace(
            self.resolved[key], expression=for_no_rows(self.resolved[key].expression)
        )
        with self.formula.locating_errors(key.code):
            evaluated = evaluate_on_training(
                resolved, self.template, RowView(self.template), labels=key.is_grouper
            )
        # A copy compiles its code afresh, with the ordinary transforms.
        return replace(evaluated, expression=replace(evaluated.expression))
