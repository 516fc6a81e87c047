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
import patsy

from hierreg.data.columns import Column
from hierreg.data.distinct import distinct, unite, unite_categories
from hierreg.data.frames import InputFrame, View
from hierreg.data.usable_rows import Selection, Tally
from hierreg.errors import DataError, FormulaError
from hierreg.formula.call import Key, bind_call, resolve
from hierreg.formula.encoder import Encoder, columns_of, required_by
from hierreg.formula.expression import Expression
from hierreg.formula.formula_design import assemble, learn_all
from hierreg.formula.parser import Formula
from hierreg.formula.probes import unite_probes
from hierreg.formula.training import Bound, Learned, asks_for_gaps, learn
from hierreg.formula.transform_statistics import (
    TransformStatistics,
    for_no_rows,
    require_summaries,
    summarise,
)
from hierreg.formula.transforms import State

T = TypeVar("T")
K = TypeVar("K")
# Trying rows on their own would show most of these too, but not in a partition of equal rows.
_ACROSS_ROWS = re.compile(
    r"\.(shift|diff|pct_change|rank|cum(sum|prod|min|max|count)|rolling|expanding|ewm|groupby"
    r"|[fb]fill|interpolate|quantile|qcut|factorize)\("
)


class _Site(NamedTuple):
    """An expression, and the place of a transform in it."""

    key: Key
    place: int


class Piece(NamedTuple):
    """One partition, with its weights and offset as `from_formula` takes them."""

    data: Any
    weights: Any
    offset: Any


class Partitions(Protocol):
    """Rows that can be read any number of times, but only one partition at a time."""

    @property
    def template(self) -> Piece:
        """The columns without rows. A Categorical has no categories if they are not known."""

    def fold(
        self,
        columns: Sequence[Hashable],
        task: Callable[[Piece], T],
        merge: Callable[[Sequence[T]], T],
        purpose: str,
    ) -> T:
        """Run `task` on the `columns` of every partition, and merge the results in their order."""


def from_partitions(
    formula: str, partitions: Partitions, *, env: patsy.EvalEnvironment, missing: str = "drop"
) -> Encoder:
    """Learn the encoder that `from_formula` would from all the rows, but for the groups' labels.

    Plain numeric terms are settled by the columns' types, without reading a row.
    """
    data, weights, offset = partitions.template
    table = InputFrame(data)
    parsed, bound = bind_call(formula, table, env.namespace, weights, offset)
    columns = required_by(each.expression for each in bound.values())
    Selection(table, columns, *resolve(bound, weights, offset), missing=missing)
    for (code, _), each in bound.items():
        with parsed.pointing(code):
            _require_partitionwise(each)
    bound = _with_categories(bound, partitions)
    learner = _Learner(parsed, bound, partitions, table, missing)
    return assemble(parsed, learner.run(), 0, weights, offset, missing)[0]


def tally_rows(encoder: Encoder, partitions: Partitions) -> Tally:
    """Read all partitions to find how many rows an encoder leaves out, and why."""
    task = partial(_tally, encoder)
    return partitions.fold(encoder.data_columns, task, _add_up, "Counting the rows")


def _add_up(tallies: Sequence[Tally]) -> Tally:
    return sum(tallies[1:], tallies[0])


def _tally(encoder: Encoder, piece: Piece) -> Tally:
    return encoder.select_training(InputFrame(piece.data), piece.weights, piece.offset)[0].tally


def _require_partitionwise(bound: Bound) -> None:
    if bound.options is not None and bound.options.columns:
        raise FormulaError(
            "The options of C() read the data, and would differ between partitions. Compute them "
            "beforehand, as in levels=['a', 'b']."
        )
    if bound.expression.source is not None:
        require_summaries(bound.expression)
        if bound.expression.program.summarises or _ACROSS_ROWS.search(bound.expression.source):
            raise _not_rowwise(bound.expression)


def _not_rowwise(expression: Expression) -> FormulaError:
    return FormulaError(
        f"{expression.name} depends on other rows, so it would mean something else in each "
        "partition. Write center(x) or standardize(x), which are learned from all the rows, or "
        "compute it as a column first."
    )


def _with_categories(bound: dict[Key, Bound], partitions: Partitions) -> dict[Key, Bound]:
    """Find the categories that code may look at, where the columns' types do not list them."""
    declared = [item for each in bound.values() for item in each.expression.categories.items()]
    unknown = list(dict.fromkeys(name for name, (labels, _) in declared if not len(labels)))
    if not unknown:
        return bound
    merge = partial(reduce, partial(_unite_dicts, _unite_categories))
    found = partitions.fold(unknown, partial(_categories, unknown), merge, "Finding categories")

    def settle(expression: Expression) -> Expression:
        categories = {
            name: (found[name].labels, found[name].ordered) if name in found else known
            for name, known in expression.categories.items()
        }
        return replace(expression, categories=categories)

    return {key: replace(each, expression=settle(each.expression)) for key, each in bound.items()}


def _categories(names: list[Hashable], piece: Piece) -> dict[Hashable, Column]:
    table = InputFrame(piece.data)
    return {name: table[name].take(np.arange(0)) for name in names if table[name].declared}


def _unite_categories(name: Hashable, first: Column, second: Column) -> Column:
    return replace(first, labels=unite_categories(first, second, f"Column {name!r}"))


def _unite_dicts(unite: Callable[[K, T, T], T], a: dict[K, T], b: dict[K, T]) -> dict[K, T]:
    return a | {key: unite(key, a[key], value) if key in a else value for key, value in b.items()}


@dataclass(frozen=True)
class _Findings:
    """What one pass found in some partitions. The columns of `seen` hold distinct values."""

    tally: Tally
    seen: dict[Key, Learned] = field(default_factory=dict)
    summaries: dict[_Site, TransformStatistics] = field(default_factory=dict)

    def merge(self, other: _Findings) -> _Findings:
        return _Findings(
            self.tally + other.tally,
            _unite_dicts(_unite_learned, self.seen, other.seen),
            _unite_dicts(lambda _, a, b: a.merge(b), self.summaries, other.summaries),
        )


def _unite_learned(key: Key, first: Learned, second: Learned) -> Learned:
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
    bound: dict[Key, Bound]
    missing: str
    masks: list[Expression]
    watched: list[Key]
    sites: dict[_Site, State]

    @property
    def columns(self) -> list[Hashable]:
        return columns_of(each.expression for each in self.bound.values())

    def __call__(self, piece: Piece) -> _Findings:
        required = required_by(each.expression for each in self.bound.values())
        extras = resolve(self.bound, piece.weights, piece.offset)
        selection = Selection(InputFrame(piece.data), required, *extras, missing=self.missing)
        if selection.view.size:
            selection.narrow([(mask.name, mask.evaluate(selection.view)) for mask in self.masks])
        if not selection.view.size:
            return _Findings(selection.tally)
        watched = {key: self.bound[key] for key in self.watched}
        learned, kept = learn_all(self.formula, watched, selection)
        for (code, _), each in learned.items():
            if not each.expression.rowwise:
                raise self.formula.error(
                    _not_rowwise(each.expression), self.formula.spans.get(code)
                )
        if not selection.view.size:
            return _Findings(selection.tally)
        seen = {}
        for key, each in learned.items():
            column = each.column if kept is None else each.column.take(kept)
            # The groups' labels are collected later, with their rows.
            column = (
                column.take(np.arange(0)) if key.is_grouper else distinct(column, each.categorical)
            )
            seen[key] = replace(each, column=column)
        return _Findings(selection.tally, seen, self.summarise(selection.view))

    def summarise(self, view: View) -> dict[_Site, TransformStatistics]:
        summaries = {}
        for site, so_far in self.sites.items():
            with self.formula.pointing(site.key.code):
                expression = self.bound[site.key].expression
                summaries[site] = summarise(expression, site.place, so_far, view)
        return {site: summary for site, summary in summaries.items() if summary is not None}


class _Learner:
    """Makes passes until every transform is learned and every expression's values are known."""

    def __init__(
        self,
        formula: Formula,
        bound: dict[Key, Bound],
        partitions: Partitions,
        template: InputFrame,
        missing: str,
    ) -> None:
        self.formula, self.bound, self.partitions = formula, bound, partitions
        self.template, self.missing = template, missing
        self.evident = [key for key in bound if self._is_evident(key)]

    def run(self) -> dict[Key, Learned]:
        seen, settled = self._learn([])
        if not settled:
            # A transformed term made gaps, so transforms have learned from rows that are not used.
            masks = [each.expression for each in seen.values() if each.expression.gaps]
            seen, _ = self._learn(masks)
        return seen | {key: self._without_rows(key) for key in self.evident}

    def _learn(self, masks: list[Expression]) -> tuple[dict[Key, Learned], bool]:
        """The expressions that need rows, and whether every pass has used the same rows."""
        self.bound = {
            key: replace(each, expression=replace(each.expression, states={}))
            for key, each in self.bound.items()
        }
        unlearned: dict[_Site, State] = {
            _Site(key, place): {}
            for key, each in self.bound.items()
            if each.expression.source is not None
            for place in each.expression.program.sites
        }
        needed = [key for key in self.bound if key not in self.evident]
        seen: dict[Key, Learned] = {}
        sizes = set()
        while unlearned or len(seen) < len(needed):
            waiting = {site.key for site in unlearned}
            watched = [key for key in needed if key not in waiting]
            sites = {site: state for site, state in unlearned.items() if self._is_due(site)}
            task = _Pass(self.formula, self.bound, self.missing, masks, watched, sites)
            plain = {site: state for site, state in sites.items() if self._is_plain(site.key)}
            # With no rows, this finds the transforms that need none, and refuses bad options.
            summaries = replace(task, sites=plain).summarise(View(self.template))
            if not summaries:
                found = self._read(task)
                seen, summaries = found.seen, found.summaries
                sizes.add(found.tally.n_used)
            for site, summary in summaries.items():
                expression = self.bound[site.key].expression
                with self.formula.pointing(site.key.code), expression.blamed(View(self.template)):
                    unlearned[site], complete = summary.finish()
                if complete:
                    expression.states[site.place] = unlearned.pop(site)
        return seen, len(sizes) <= 1

    def _read(self, task: _Pass) -> _Findings:
        merge = partial(reduce, _Findings.merge)
        found: _Findings = self.partitions.fold(task.columns, task, merge, "Learning the design")
        found.tally.require_rows()
        if undefined := [site.key.code for site in task.sites if site not in found.summaries]:
            raise DataError(
                f"{undefined[0]} is infinite or undefined in every row, as from the log of a "
                "value ≤ 0 or a division by zero."
            )
        return found

    def _is_due(self, site: _Site) -> bool:
        """Whether the transforms among a transform's arguments are all learned."""
        expression = self.bound[site.key].expression
        inner = expression.program.sites[site.place].inner
        return all(place in expression.states for place in inner)

    def _is_plain(self, key: Key) -> bool:
        """Whether an expression is a column, or arithmetic on numbers that leaves no gaps."""
        expression = self.bound[key].expression
        return expression.source is None or (
            expression.program.elementwise
            and self._reads_numbers(expression)
            and not asks_for_gaps(expression)
        )

    def _reads_numbers(self, expression: Expression) -> bool:
        return all(self.template[name].labels is None for name in expression.columns)

    def _is_evident(self, key: Key) -> bool:
        """Whether the columns' types tell all that the design needs of an expression's values."""
        bound = self.bound[key]
        if not self._is_plain(key) or bound.expression.changeable:
            return False
        if key.is_grouper:
            return True
        if not bound.categorical:
            return self._reads_numbers(bound.expression)
        if bound.options is None:
            return False
        with self.formula.pointing(key.code):
            return bound.options.run(View(self.template))[0].levels is not None

    def _without_rows(self, key: Key) -> Learned:
        bound = replace(self.bound[key], expression=for_no_rows(self.bound[key].expression))
        with self.formula.pointing(key.code):
            learned = learn(bound, self.template, View(self.template), labels=key.is_grouper)
        # A copy compiles its code afresh, with the ordinary transforms.
        return replace(learned, expression=replace(learned.expression))
