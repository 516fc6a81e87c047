import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def data():
    """Unbalanced factors a and b, numbers x and z, and groups g with a group-level number w."""
    rng = np.random.default_rng(3)
    n = 240
    g = np.arange(n) % 20
    frame = pd.DataFrame(
        {
            "a": rng.choice(["p", "q", "r"], n, p=[0.5, 0.3, 0.2]),
            "b": rng.choice(["u", "v"], n, p=[0.7, 0.3]),
            "x": rng.uniform(1, 4, n),
            "z": rng.normal(1, size=n),
            "k": rng.integers(1, 4, n),
            "weight": rng.uniform(0.5, 2, n),
            "g": g,
            "t": np.arange(n) // 20,
            "w": rng.normal(size=20)[g],
        }
    )
    slope = 1 + 0.5 * frame["w"] + 0.4 * rng.normal(size=20)[g] + 0.3 * (frame["a"] == "q")
    frame["y"] = 8 + slope * frame["x"] + rng.normal(size=20)[g] + 0.6 * rng.normal(size=n)
    return frame
