import json

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from hierreg.formula.call import ModelCall
from hierreg.formula.formula_design import from_formula
from hierreg.storage.encoders import read_encoder, write_encoder

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    # The tests run in parallel processes, whose BLAS threads would fight over the cores.
    with threadpool_limits(1):
        yield


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    n = 60
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.uniform(1, 3, n),
            "z": rng.normal(size=n),
            "w": rng.uniform(0.5, 2, n),
            "k": rng.permutation(np.arange(n) % 4 + 1),
            "f": rng.permutation(np.array(list("abc"))[np.arange(n) % 3]).tolist(),
            "h": rng.permutation(np.array(list("uv"))[np.arange(n) % 2]).tolist(),
            "g": rng.permutation(np.arange(n) % 6 * 10 + 5),
        }
    )


@pytest.fixture
def build():
    """`from_formula` with NumPy, pandas, Patsy and `names` as the caller's environment."""

    def build(formula, data, names=None, **options):
        env = patsy.EvalEnvironment([names or {}, {"np": np, "pd": pd, "patsy": patsy}])
        return from_formula(ModelCall(formula, env=env, **options), data)

    return build


@pytest.fixture
def reload():
    """Send an encoder through strict JSON and plain arrays."""

    def reload(encoder, env=None):
        arrays = []

        def set_aside(array):
            assert isinstance(array, np.ndarray) and not array.dtype.hasobject
            arrays.append(array)
            return {"array": len(arrays) - 1}

        state = write_encoder(encoder)
        text = json.dumps(state, default=set_aside, allow_nan=False)
        state = json.loads(text, object_hook=lambda d: arrays[d["array"]] if "array" in d else d)
        return read_encoder(state, env or {})

    return reload
