"""Fit many responses of a small one-factor model at once, with their tests.

The shapes are those of `optimize.batch_likelihood`. A gap is a row of zeros.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from hierreg.arrays import Bools, Floats, Ints
from hierreg.criteria.likelihood import LIKELIHOODS
from hierreg.inference.df.batched import batch_tests, term_edf
from hierreg.inference.df.kenward_roger import KenwardRoger
from hierreg.inference.df.satterthwaite import Satterthwaite
from hierreg.inference.many.table import Records, blank_records
from hierreg.inference.prediction.intervals import t_pvalues
from hierreg.linear.driver import make_space, reduce_problem
from hierreg.linear.problem import Problem
from hierreg.optimize import batch
from hierreg.optimize.batch_likelihood import DataSets, standardised_terms
from hierreg.optimize.batch_starts import ThetaGrid, search
from hierreg.optimize.parameters import BETA, ParameterSpace
from hierreg.pls.estimability import Estimability
from hierreg.pls.kernels import grouped_qr

# Sharing the design pays up to this many numbers in a response's reduced rows.
_MAX_SIZE = 100_000
# A batch's largest arrays have about this many numbers.
_BATCH_SIZE = 2**20
# Responses with the same gaps share a design, which pays from this many on.
_LEAST_SHARING = 24


class Together:
    """A model whose responses can be fitted in batches; see `if_suited`.

    Attributes
    ----------
    chunk : int
        How many responses make one batch.
    """

    def __init__(self, problem: Problem, space: ParameterSpace, df_method: str | None) -> None:
        self._space, self._grid, self._df_method = space, ThetaGrid(space), df_method
        self._restricted = problem.method == "reml"
        self._design, rows = problem.sample.encoder.design, problem.sample.rows("fit_many")
        # Which of the model's varying terms the fit keeps.
        self._kept = np.isin(self._design.factors[0].columns, problem.design.factors[0].columns)
        self._aliased = Estimability.from_flat(space.system, space.flat, space.given[:BETA]).aliased

        reduced, codes = space.system.reduced, rows.codes[0]
        n, self._counts = len(codes), reduced.counts
        # (r, G): each group's rows by position, filled up with n, which stands for a row of zeros.
        self._slots = np.full((reduced.counts.max(), len(reduced.counts)), n)
        self._slots.T[np.arange(len(self._slots)) < reduced.counts[:, None]] = codes.argsort()
        base = reduced.base.fill(rows.columns, np.zeros(n), rows.weights)
        self._n_terms = space.n_directions[0]
        self._columns = np.hstack([standardised_terms(space), space.flat.columns]).T @ base
        self._root_weights, self._offset = base[0], rows.offset
        self.chunk = int(np.clip(_BATCH_SIZE // max(n, reduced.cells.size), 16, 1024))

    @classmethod
    def if_suited(cls, problem: Problem, df_method: str | None) -> Together | None:
        """Prepare the batches, or return None if the model needs the ordinary fit."""
        design, specification = problem.design, problem.specification
        if (
            len(design.factors) != 1
            or design.absorbed
            or problem.sample.encoder.has_noise_structure
            or problem.method not in LIKELIHOODS
            or specification.group_means
            or specification.depends_on_scale
            or not (design.n_exog and specification.given[BETA].flat.all())
        ):
            return None
        problem = reduce_problem(problem)
        space = make_space(problem.design, problem.sample.reduced, problem.specification)
        counts = space.system.reduced.counts
        # Groups are filled up to one size, which must not be mostly waste.
        is_even = counts.max() * len(counts) <= max(8 * counts.sum(), 20_000)
        suited = batch.suits(space, _MAX_SIZE) and is_even and space.flat.columns.size
        return cls(problem, space, df_method) if suited and not space.is_saturated else None

    @np.errstate(all="ignore")
    def fit(self, values: Floats) -> Records:
        """Fit (n, B) responses. Those that leave a doubt keep a blank record."""
        records, present = blank_records(self._design, values.shape[1]), ~np.isnan(values)
        values = values if self._offset is None else values - self._offset[:, None]
        values = np.where(present, values, 0) * self._root_weights[:, None]
        # Other magnitudes, infinite ones too, are for the ordinary fit to judge.
        sizes = np.sqrt(np.einsum("nb,nb->b", values, values))
        for members, mask in _by_gaps(present, np.flatnonzero((sizes > 1e-80) & (sizes < 1e80))):
            found, certain = self._fit_batch(values[:, members], mask)
            # A response that is all but constant has few digits left for its noise.
            certain &= found["scale"] * found["nobs"] > (1e-7 * sizes[members]) ** 2
            records[members[certain]] = found[certain]
        return records

    def _fit_batch(self, values: Floats, present: Bools) -> tuple[Records, Bools]:
        """The records of (n, B) weighted responses with (n, D) rows, and which are beyond doubt."""
        x, n = self._columns[self._n_terms :], values.shape[1]
        # Taking out a pooled fit keeps digits, and any coefficients near that fit will do.
        gram = np.einsum("in,jn,nb->bij", x, x, present, optimize=True) + 1e-9 * np.eye(len(x))
        pooled = np.einsum("bij,jb->ib", np.linalg.inv(gram), x @ values)
        data, is_regular = self._reduce(values - (x.T @ pooled) * present, present)
        optimum, certain = search(data, self._grid)
        tests, flat = batch_tests(optimum, self._df_method), self._space.flat

        records, estimable = blank_records(self._design, n), ~self._aliased
        beta = (flat.directions @ (pooled + optimum.coordinates))[estimable].T
        errors, df = tests.errors[estimable].T, tests.df[estimable].T
        by_term = {"params": beta, "bse": errors, "df_params": df, "tvalues": beta / errors}
        by_term["pvalues"] = t_pvalues(beta / errors, df)
        for name, numbers in by_term.items():
            records[name][:, estimable] = numbers
        cov_factors, entries = optimum.cov_factors, np.outer(self._kept, self._kept).ravel()
        covariances = np.einsum("bau,bcu,b->bac", cov_factors, cov_factors, optimum.scale)
        records["covariances"][:, entries] = covariances.reshape(n, -1)
        records["scale"], records["nobs"] = optimum.scale, data.nobs
        records["llf"] = np.log(self._root_weights) @ present - optimum.value / 2
        records["edf"] = len(x) + term_edf(optimum).sum(axis=(0, 1))
        records["converged"], records["singular"] = True, (optimum.lengths == 0).any(axis=0)
        names = np.array([Satterthwaite.df_method, KenwardRoger.df_method], dtype=object)
        records["df_method"] = names[tests.is_kenward_roger.astype(int)]
        return records, certain & is_regular & np.isfinite(errors + df).all(axis=1)

    def _reduce(self, values: Floats, present: Bools) -> tuple[DataSets, Bools]:
        """Reduce (n, B) responses, and say (D,) whether their gaps leave the model as it is."""
        d, n, n_designs = self._n_terms, values.shape[1], present.shape[1]
        k, n_groups = len(self._columns) - d, len(self._counts)
        columns = self._by_group(self._columns.T).transpose(2, 0, 1)[..., None]
        mask, y = self._by_group(present), self._by_group(values)
        if n_designs == 1:
            # The responses are further columns of one QR decomposition.
            work = np.concatenate([(columns * mask)[..., 0], y.transpose(2, 0, 1)])
            cells = grouped_qr(work, [0.0] * d)
            z, x, y = cells[:d, ..., None], cells[d : d + k, ..., None], cells[d + k :]
            y, left = y.transpose(1, 2, 0).copy(), work[d:].reshape(k + n, -1).T
            basis, r_factor = np.linalg.qr(left[:, :k])
            remainder: Floats = np.zeros((k + 1, k + 1, n))
            remainder[:k, :k], remainder[k, :k] = r_factor.T[..., None], basis.T @ left[:, k:]
            remainder[k, k] = np.linalg.norm(left[:, k:].T - remainder[k, :k].T @ basis.T, axis=1)
        else:
            work = np.ascontiguousarray(np.concatenate([columns * mask, y[None]]))
            cells = grouped_qr(work.reshape(len(work), len(mask), -1), [0.0] * d)
            cells = cells.reshape(-1, d, n_groups, n)
            z, x, y = cells[:d], cells[d:-1], cells[-1]
            remainder = grouped_qr(work[d:].reshape(k + 1, -1, n), [0.0] * (k + 1))
        counts = mask.sum(axis=0)
        nobs = np.broadcast_to(counts.sum(axis=0), n)
        # A group with rows to spare, and terms of full rank, shows that no term is to be dropped.
        is_whole = (counts > d) & (np.einsum("aagb->agb", z) > 1e-4).all(axis=0)
        is_regular = (is_whole.sum(axis=0) > 1) & (counts.sum(0) > k + d * (counts > 0).sum(0))
        data = DataSets(self._space, self._restricted, z, x, y, remainder, nobs)
        return data, is_regular | present.all(axis=0)

    def _by_group(self, values: Floats | Bools) -> Floats:
        """(r, G, m): arrange (n, m) values by group."""
        return np.asarray(np.vstack([values, np.zeros_like(values[:1])]).take(self._slots, axis=0))


def _by_gaps(present: Bools, members: Ints) -> Iterator[tuple[Ints, Bools]]:
    """Split some responses into batches, each with the (n, 1) or (n, B) mask of its rows."""
    complete = np.asarray(present.all(axis=0))[members]
    if complete.any():
        yield members[complete], np.ones((len(present), 1), dtype=bool)
    patterns: dict[bytes, list[int]] = {}
    for j in members[~complete].tolist():
        patterns.setdefault(present[:, j].tobytes(), []).append(j)
    others = [j for alike in patterns.values() if len(alike) < _LEAST_SHARING for j in alike]
    for alike in patterns.values():
        if len(alike) >= _LEAST_SHARING:
            yield np.array(alike), present[:, alike[:1]]
    if others:
        yield np.array(others), present[:, others]
