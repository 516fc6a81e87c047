"""The formulas of each family: its link, and its loss with four derivatives.

The Laplace approximation needs the observed information and two of its derivatives, which
statsmodels' families do not give. They are written out here, so that a row costs one exponential.
Every loss is convex in η, so the mode of δ is unique.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from hierreg.arrays import Floats
from hierreg.data.design import FamilyChoice

# exp() of this is far from overflowing, even when it is squared.
_MAX_ETA = 300.0
# Above this count, the plain formula of Poisson's deviance loses digits that the search needs.
_HUGE_COUNT = 1e4


class Totals(NamedTuple):
    """The number of rows, the sums of the response and the weights, and the response's range."""

    n: int
    y: float
    weights: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Family(ABC):
    """A distribution of the response, with its link.

    Attributes
    ----------
    dispersion : float
        α of the negative binomial, whose variance is μ + αμ², or φ of the gamma. Otherwise unused.
    estimates_dispersion : bool
    """

    dispersion: float = 1.0
    estimates_dispersion: bool = False
    #: The ends of the response's range that it can take, and that a mean can only approach.
    ends: ClassVar[tuple[float, float]] = (0.0, math.inf)

    @property
    def scale(self) -> float:
        """φ: the deviance over φ is minus twice the log-likelihood, up to a constant."""
        return 1.0

    def mean(self, eta: Floats) -> Floats:
        """The inverse link."""
        return np.exp(eta)

    def link(self, mean: Floats) -> Floats:
        """The linear predictor of a mean."""
        return np.log(mean)

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The variance function: the variance of a row of weight 1, over φ."""

    def initial_mean(self, y: Floats, weights: Floats | None, totals: Totals) -> Floats:
        """(n,): the response of some of the rows, moved away from the ends of its range."""
        return y + min(totals.y / totals.n, 1.0) / 2

    def terms(self, eta: Floats, y: Floats, weights: Floats | None, order: int) -> list[Floats]:
        """The loss, r, w, w′ and w″ of each row, at least up to the derivative `order` (2 to 4).

        `eta` is (..., n). The loss leaves out a constant. The caller must not change the arrays.
        """
        with np.errstate(all="ignore"):
            terms = self._terms(np.minimum(eta, _MAX_ETA), y, order)[: order + 1]
            return terms if weights is None else [term * weights for term in terms]

    @abstractmethod
    def _terms(self, eta: Floats, y: Floats, order: int) -> list[Floats]:
        """`terms` for weights of 1. It may overwrite `eta`."""

    def loss_offset(self, y: Floats) -> Floats:
        """(n,): what to add to the loss in `terms`, to make it half the unit deviance."""
        return np.zeros(len(y))

    def deviance_offset(self, y: Floats, weights: Floats | None) -> float:
        """What to add to twice the summed loss, to make it the deviance."""
        values, counts = _tally(y, weights)
        return 2 * float(counts @ self.loss_offset(values))

    @abstractmethod
    def constant(self, y: Floats, weights: Floats | None) -> float:
        """Minus twice the log-likelihood, less twice the summed loss over φ."""

    def with_dispersion(self, dispersion: float) -> Self:
        """The same family with another dispersion."""
        return replace(self, dispersion=dispersion)


class Binomial(Family):
    """The share of successes, in as many trials as the row's weight."""

    ends = (0.0, 1.0)

    def variance(self, mean: Floats) -> Floats:
        """μ(1 - μ)."""
        return mean * (1 - mean)

    def initial_mean(self, y: Floats, weights: Floats | None, totals: Totals) -> Floats:
        """(n,): the shares after one more trial with the average outcome."""
        trials = 1.0 if weights is None else weights / min(1.0, totals.weights / totals.n)
        return (trials * y + (totals.y + 0.5) / (totals.n + 1)) / (trials + 1)

    def loss_offset(self, y: Floats) -> Floats:
        """(n,): minus the entropy."""
        return np.asarray(special.xlogy(y, y) + special.xlogy(1 - y, 1 - y))

    def constant(self, y: Floats, weights: Floats | None) -> float:
        """From the binomial coefficients."""
        if weights is None:
            return 0.0
        logs = special.betaln(weights * y + 1, weights * (1 - y) + 1) + np.log1p(weights)
        return 2 * float(logs.sum())


class Logit(Binomial):
    """The binomial family with its canonical link."""

    def mean(self, eta: Floats) -> Floats:
        """The logistic function."""
        return np.asarray(special.expit(eta))

    def link(self, mean: Floats) -> Floats:
        """The log odds."""
        return np.log(mean / (1 - mean))

    def _terms(self, eta: Floats, y: Floats, order: int) -> list[Floats]:
        mean = np.exp(eta)
        total = mean + 1
        loss = np.log(total)
        loss -= np.multiply(eta, y, out=eta)
        complement = np.divide(1, total, out=total)
        mean *= complement
        weight = mean * complement
        terms = [loss, np.subtract(y, mean, out=eta), weight]
        if order > 2:
            complement -= mean
            terms.append(np.multiply(complement, weight, out=complement))
        if order > 3:
            terms.append(weight * (1 - 6 * weight))
        return terms


class Probit(Binomial):
    """The binomial family with the normal distribution function as its inverse link."""

    def mean(self, eta: Floats) -> Floats:
        """Φ."""
        return np.asarray(special.ndtr(eta))

    def link(self, mean: Floats) -> Floats:
        """Φ⁻¹."""
        return np.asarray(special.ndtri(mean))

    def _terms(self, eta: Floats, y: Floats, order: int) -> list[Floats]:
        sign = 2 * y - 1
        if (np.abs(sign) == 1).all():
            terms = self._of_success(sign * eta)
            return [sign * term if j % 2 else term for j, term in enumerate(terms)]
        pairs = enumerate(zip(self._of_success(eta), self._of_success(-eta), strict=True))
        return [y * success + (-1) ** j * (1 - y) * failure for j, (success, failure) in pairs]

    @staticmethod
    def _of_success(eta: Floats) -> list[Floats]:
        loss = -special.log_ndtr(eta)
        score = np.exp(loss - eta * eta / 2) / math.sqrt(2 * math.pi)  # The inverse Mills ratio.
        weight = score * (eta + score)
        third = score - weight * (eta + 2 * score)
        return [loss, score, weight, third, -third * (eta + 2 * score) - 2 * weight * (1 - weight)]


class CLogLog(Binomial):
    """The binomial family with the complementary log-log link."""

    def mean(self, eta: Floats) -> Floats:
        """1 - exp(-exp η)."""
        return -np.expm1(-np.exp(np.minimum(eta, _MAX_ETA)))

    def link(self, mean: Floats) -> Floats:
        """log(-log(1 - μ))."""
        return np.log(-np.log1p(-mean))

    def _terms(self, eta: Floats, y: Floats, order: int) -> list[Floats]:
        hazard = np.exp(np.maximum(eta, -_MAX_ETA))
        score = hazard / np.expm1(hazard)
        slope = np.maximum(hazard + score - 1, 0)
        weight = score * slope
        third = score * (hazard - weight) - weight * slope
        fourth = score * (hazard - third) - third * slope - 2 * weight * (hazard - weight)
        successes = -np.log(-np.expm1(-hazard)), score, weight, third, fourth
        # A failure's loss is the hazard, which is its own derivative.
        failure = (1 - y) * hazard
        return [y * term + (-failure if j == 1 else failure) for j, term in enumerate(successes)]


class Poisson(Family):
    """Counts, with the log link. The response may be any number from zero up."""

    def variance(self, mean: Floats) -> Floats:
        """μ."""
        return mean

    def _terms(self, eta: Floats, y: Floats, order: int) -> list[Floats]:
        mean = np.exp(eta)
        loss = mean - y * eta
        if y.max(initial=0) > _HUGE_COUNT:
            huge = y > _HUGE_COUNT
            gap = eta[..., huge] - np.log(y[huge])
            loss[..., huge] = y[huge] * (np.expm1(gap) - gap)
        return [loss, y - mean, mean, mean, mean]

    def loss_offset(self, y: Floats) -> Floats:
        """(n,): y log y - y, which the loss of a huge count already includes."""
        return np.where(y > _HUGE_COUNT, 0, special.xlogy(y, y) - y)

    def constant(self, y: Floats, weights: Floats | None) -> float:
        """From log y!."""
        values, counts = _tally(y, weights)
        return 2 * float(counts @ (self.loss_offset(values) + _saturated_poisson(values)))


class NegativeBinomial(Family):
    """Counts with the variance μ + αμ² and the log link."""

    def variance(self, mean: Floats) -> Floats:
        """μ + αμ²."""
        return mean * (1 + self.dispersion * mean)

    def _terms(self, eta: Floats, y: Floats, order: int) -> list[Floats]:
        alpha, mean = self.dispersion, np.exp(eta)
        damping = 1 / (1 + alpha * mean)
        score = (y - mean) * damping
        # In this form the loss keeps its digits as α goes to zero, and for huge counts.
        ratio = (1 + alpha * y) * damping
        positive = np.where(y > 0, y, np.inf)
        loss = -y * _log_near_one(-score / positive, mean * ratio / positive)
        loss -= _log_near_one(alpha * score, ratio) / alpha
        weight = mean * ratio * damping
        if order == 2:
            return [loss, score, weight]
        third = weight * (2 * damping - 1)
        return [loss, score, weight, third, weight * (1 - 6 * damping * (1 - damping))]

    def constant(self, y: Floats, weights: Floats | None) -> float:
        """From the likelihood at μ = y."""
        (values, counts), size = _tally(y, weights), 1 / self.dispersion
        excess = np.log1p(values / size) / 2 + _stirling_error(np.array([size]))
        excess -= _stirling_error(values + size)
        return 2 * float(counts @ (_saturated_poisson(values) + excess))


class Gamma(Family):
    """Positive amounts with the variance φμ²/weight and the log link."""

    ends = (-math.inf, math.inf)

    @property
    def scale(self) -> float:
        """φ, the squared coefficient of variation."""
        return self.dispersion

    def variance(self, mean: Floats) -> Floats:
        """μ²."""
        return mean * mean

    def initial_mean(self, y: Floats, weights: Floats | None, totals: Totals) -> Floats:
        """(n,): the response."""
        return y

    def _terms(self, eta: Floats, y: Floats, order: int) -> list[Floats]:
        gap = np.log(y) - eta
        score, weight = np.expm1(gap), np.exp(gap)
        return [score - gap, score, weight, -weight, weight]

    def constant(self, y: Floats, weights: Floats | None) -> float:
        """From the likelihood at μ = y."""
        shape = (np.ones(1) if weights is None else weights) / self.dispersion
        per_row = 2 * _stirling_error(shape) - np.log(shape / (2 * math.pi))
        return float(len(y) * per_row.mean() + 2 * np.log(y).sum())


FAMILIES: dict[str, dict[str, type[Family]]] = {
    "binomial": {"logit": Logit, "probit": Probit, "cloglog": CLogLog},
    "poisson": {"log": Poisson},
    "negative_binomial": {"log": NegativeBinomial},
    "gamma": {"log": Gamma},
}


def make_family(choice: FamilyChoice) -> Family:
    """The family that a design names. A dispersion that is to be estimated starts at 1."""
    estimated = choice.name in ("negative_binomial", "gamma") and choice.alpha is None
    return FAMILIES[choice.name][choice.link](choice.alpha or 1.0, estimated)


def _tally(y: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Values of y and their total weights. Small counts repeat, which saves special functions."""
    if y.max() < len(y) and np.array_equal(counts := y.astype(np.intp), y):
        totals = np.bincount(counts, weights)
        return np.arange(len(totals), dtype=float), totals.astype(float)
    return y, np.ones(len(y)) if weights is None else weights


def _log_near_one(excess: Floats, value: Floats) -> Floats:
    """log(value), where value = 1 + excess, from whichever of the two has kept its digits."""
    logs: Floats = np.log1p(excess)
    if excess.min(initial=0) < -0.999:
        np.log(value, out=logs, where=excess < -0.999)
    return logs


def _stirling_error(x: Floats) -> Floats:
    """Log Γ(x) less Stirling's approximation to it, for x > 0."""
    small, inverse = np.minimum(x, 30), 1 / np.maximum(x, 30)
    direct = special.gammaln(small) - (small - 0.5) * np.log(small) + small
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
    return np.where(x < 30, direct - math.log(2 * math.pi) / 2, series)


def _saturated_poisson(y: Floats) -> Floats:
    """Minus Poisson's log-likelihood at μ = y."""
    positive = np.where(y > 0, y, 1)
    return np.where(y > 0, np.log(2 * math.pi * positive) / 2 + _stirling_error(positive), 0)
