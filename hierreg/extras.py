"""Import an optional dependency, or say how to install it."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

_DISTRIBUTIONS = {
    "dask": '"dask[dataframe,distributed]"',
    "distributed": '"dask[dataframe,distributed]"',
    "docx": "python-docx",
    "sklearn": "scikit-learn",
}


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, which the package's optional `extra` provides."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        # The command never names hierreg: on PyPI that is an unrelated package.
        raise ModuleNotFoundError(
            f"This needs the optional dependency {package} ({error}). Install it with "
            f"`pip install {_DISTRIBUTIONS.get(package, package)}`, or from a checkout of hierreg "
            f'with `pip install ".[{extra}]"`.',
            name=error.name,
        ) from error
