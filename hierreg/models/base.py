"""What the ridge and lasso models share: how they take in data."""

from __future__ import annotations

import os
from typing import Any, ClassVar, Self

from patsy import EvalEnvironment

from hierreg.arrays import Floats
from hierreg.data.frames import is_dask
from hierreg.errors import OptionError
from hierreg.formula.array_design import from_arrays
from hierreg.formula.call import ModelCall
from hierreg.formula.formula_design import from_formula
from hierreg.formula.group_means import mean_columns
from hierreg.linear.sample import MemorySample, Sample
from hierreg.storage import files
from hierreg.streaming.batches import ReducedSample, batch_of, merge_batches, reduce_batch


def _refuse_noise_by(call: ModelCall) -> None:
    if call.noise_by is not None:
        raise OptionError("noise_by is not offered yet. Pass known variances as weights=.")


def _read_only(values: Floats) -> Floats:
    view = values.view()
    view.flags.writeable = False
    return view


class GroupedModel:
    """A model's design and its data, before any prior is chosen.

    Attributes
    ----------
    sample : Sample
        The encoded data. It is not part of the public interface.
    """

    sample: Sample
    _is_lasso: ClassVar[bool] = False

    def __init__(
        self,
        endog: Any,
        exog: Any,
        groups: Any = None,
        exog_group: Any = None,
        weights: Any = None,
        offset: Any = None,
        missing: str = "drop",
        *,
        panel: Any = None,
        noise_by: Any = None,
    ) -> None:
        call = ModelCall("", weights, offset, missing, panel=panel, noise_by=noise_by)
        _refuse_noise_by(call)
        encoded = from_arrays(endog, exog, groups, exog_group, call)
        self.sample = MemorySample(*encoded)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        weights: Any = None,
        offset: Any = None,
        missing: str = "drop",
        eval_env: int | EvalEnvironment = 0,
        *,
        panel: Any = None,
        noise_by: Any = None,
    ) -> Self:
        """Build the model from a formula; see `hierreg.ridge` for the parameters."""
        env = EvalEnvironment.capture(eval_env, reference=1)
        call = ModelCall(formula, weights, offset, missing, env, panel, noise_by)
        _refuse_noise_by(call)
        if is_dask(data):
            if call.labels:
                raise OptionError(
                    "panel and noise_by need the rows in memory. Pass data.compute(), or leave "
                    "them out."
                )
            from hierreg.streaming.dask_sample import read_sample

            return cls._from_sample(read_sample(call, data))
        encoded = from_formula(call, data)
        return cls._from_sample(MemorySample(*encoded))

    def update(
        self,
        data: Any,
        *,
        endog: Any = None,
        groups: Any = None,
        exog_group: Any = None,
        weights: Any = None,
        offset: Any = None,
    ) -> Self:
        """Return a model of this one's rows and further ones, and leave this one as it is.

        The new model holds no rows, only the small R factor of a QR decomposition for each group,
        and its fits equal those on all the rows. New groups are added. The levels, means and knots
        of the formula's terms stay those of the first rows.

        Parameters
        ----------
        data : DataFrame or array_like
            The further rows, in memory or on Dask; for a model made from arrays, their `exog`.
        endog, groups, exog_group : array_like, optional
            For a model made from arrays, as in its constructor.
        weights, offset : str or array_like, optional
            Needed if the model's were arrays. By default the columns that it was built with.

        Examples
        --------
        >>> import hierreg
        >>> from statsmodels.datasets import grunfeld
        >>> data = grunfeld.load_pandas().data
        >>> model = hierreg.ridge("invest ~ value | firm", data[data["year"] < 1950])
        >>> model.update(data[data["year"] >= 1950]).fit().nobs
        220.0
        """
        encoder, old = self.sample.encoder, batch_of(self.sample)
        if encoder.panel or encoder.noise_by:
            raise OptionError(
                "A model with panel or noise_by cannot take further rows, as it needs all its rows "
                "together. Build the model on all the rows."
            )
        if mean_columns(encoder):
            raise OptionError(
                "A model with group means cannot take further rows, as they would change the "
                "means. Fit all the rows, and call mundlak() on that fit."
            )
        if is_dask(data) and all(given is None for given in (endog, groups, exog_group)):
            from hierreg.streaming.dask_frame import PartitionedFrame
            from hierreg.streaming.dask_sample import read_batch

            batch = read_batch(encoder, PartitionedFrame(data, weights=weights, offset=offset))
        else:
            encoded = encoder.encode_batch(
                data,
                endog=endog,
                groups=groups,
                exog_group=exog_group,
                weights=weights,
                offset=offset,
            )
            batch = reduce_batch(encoder.design, *encoded)
        merged = merge_batches([old, batch])
        return self._from_sample(ReducedSample(encoder.with_labels(merged.labels), merged))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that `hierreg.load` opens, in this and every later release.

        The file holds a small R factor for each group and no rows, even if this model has them.
        The loaded model can be fitted and updated, like one that `update` returned. An existing
        file is replaced only once the new one is complete.

        Parameters
        ----------
        path : str or path-like
        """
        files.write(path, files.SavedModel(self.sample, self._is_lasso))

    @classmethod
    def _from_sample(cls, sample: Sample) -> Self:
        model = cls.__new__(cls)
        model.sample = sample
        return model

    @property
    def formula(self) -> str | None:
        """The formula, or None for a model made from arrays."""
        return self.sample.encoder.design.formula

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return self.sample.encoder.design.endog_name

    @property
    def exog_names(self) -> list[str]:
        """The names of β's columns."""
        return self.sample.encoder.design.exog_names

    @property
    def endog(self) -> Floats:
        """The (nobs,) response of the rows used, with any offset still in it; read-only."""
        endog = self.sample.rows("endog").endog
        assert endog is not None
        return _read_only(endog)

    @property
    def exog(self) -> Floats:
        """The (nobs, p) model matrix of β for the rows used, as in `exog_names`; read-only."""
        return _read_only(self.sample.rows("exog").columns[: len(self.exog_names)].T)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula or self.endog_names}>"
