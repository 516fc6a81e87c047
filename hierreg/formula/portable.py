"""Pickle and save the modules and functions that a formula uses, for another process."""

from __future__ import annotations

import pickle
import reprlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from hierreg.errors import StorageError


class Unavailable:
    """A placeholder for a variable of the caller's that could not be stored or found again."""


def import_path(value: Any) -> list[str]:
    """The module that `value` is or comes from, and its name there; or a `StorageError`."""
    if isinstance(value, ModuleType) and value.__name__ != "__main__":
        return [value.__name__, ""]
    # Patsy's transforms carry the name of their class, and ufuncs may not name their module.
    for module in ("patsy.builtins", "numpy", "scipy.special", getattr(value, "__module__", "")):
        if callable(value) and module in sys.modules and module != "__main__":
            members = vars(sys.modules[module])
            # The value's own name comes first, since a module may have aliases for it.
            for name in (getattr(value, "__name__", ""), *members):
                if members.get(name) is value:
                    return [module, name]
    raise StorageError(
        f"{reprlib.repr(value)} cannot be stored: it is no plain value, and cannot be imported "
        "from a module. If it is a label or the class of one, convert the labels to text."
    )


def import_from(module: str, name: str) -> Any:
    """Import the module or member that `import_path` named."""
    return getattr(import_module(module), name) if name else import_module(module)


@dataclass(frozen=True)
class _CallOnLoad:
    """Unpickles as the result of a call."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


def picklable(value: Any) -> Any:
    """A stand-in that unpickles as `value`, even if that is a module or a local function."""
    if isinstance(value, ModuleType) or hasattr(value, "__patsy_stateful_transform__"):
        try:
            return _CallOnLoad(import_from, tuple(import_path(value)))
        except StorageError:
            pass
    # A value that plain pickle accepts is returned as it is, for the calling pickler to write.
    # joblib bundles cloudpickle before version 1.6, and depends on it since.
    for pickler in ("pickle", "cloudpickle", "joblib.externals.cloudpickle"):
        try:
            dumped = import_module(pickler).dumps(value)
        except Exception:  # Pickling runs the value's own code.
            continue
        return value if pickler == "pickle" else _CallOnLoad(pickle.loads, (dumped,))
    return Unavailable()
