"""Seeded problems with crossed factors that have too few rows, or strain double precision."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tests.oracle import Problem


def saturated_problem(seed: int) -> Problem:
    """About 60 rows, and more deviations than that."""
    rng = np.random.default_rng(seed)
    n = int(rng.integers(40, 70))
    frame = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"])
    choices = [["Intercept"], ["Intercept", "x"], ["Intercept", "z"], ["Intercept", "x", "z"]]
    varying, n_deviations = {}, 0
    while n_deviations <= n:
        varying, n_deviations = {}, 0
        for factor in "abc"[: rng.choice([2, 2, 3])]:
            frame[factor] = rng.integers(rng.integers(4, 24), size=n)
            varying[factor] = choices[rng.integers(4)]
            n_deviations += frame[factor].nunique() * len(varying[factor])
    problem = Problem(frame, ["Intercept", "x", "z"], varying)
    y = frame.x + rng.normal(size=n)
    for z in map(problem.z, varying):
        y += z @ rng.normal(size=z.shape[1]) * rng.choice([0, 0.3, 1, 3, 10])
    frame["y"] = y
    return problem


def reordered(problem: Problem) -> Problem:
    """The same model with its factors, and the predictors in every part, in reverse order."""

    def backwards(names):
        return [names[0], *names[:0:-1]]

    varying = {factor: backwards(names) for factor, names in reversed(problem.varying.items())}
    return replace(problem, exog=backwards(problem.exog), varying=varying)


def weighted_problem(seed: int) -> Problem:
    """Weights that differ a million times, and a predictor near 2,000. Meant for `||`."""
    rng = np.random.default_rng(seed)
    n, n_a, n_b = int(rng.integers(60, 200)), rng.integers(3, 12), rng.integers(3, 12)
    a, b = rng.choice(n_a, n, p=rng.dirichlet([2] * n_a)), rng.integers(n_b, size=n)
    heavy = [a == a[0], b == b[0], rng.random(n) < 0.3, rng.random(n)][seed % 4]
    w = 1e6**heavy
    x, y = rng.normal(size=(2, n))
    y /= np.sqrt(w)
    varying = {"a": ["Intercept", "x"], "b": ["Intercept", "x"][: rng.integers(1, 3)]}
    for codes, terms in zip((a, b), varying.values(), strict=True):
        for column in (1, x)[: len(terms)]:
            y += column * rng.normal(size=12)[codes] * 10 ** rng.uniform(-1, 2.5)
    frame = pd.DataFrame({"y": y, "x": x + 2000, "a": a, "b": b, "w": w})
    return Problem(frame, ["Intercept", "x"], varying, "w")
