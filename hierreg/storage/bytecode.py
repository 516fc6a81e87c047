"""Rebuild the code of a function that was pickled by value, unless it would crash this Python."""

from __future__ import annotations

import dis
import io
import types
from typing import Any

from hierreg.errors import StorageError


def checked_code(*arguments: Any) -> types.CodeType:
    """`types.CodeType`, for bytecode that this version of Python wrote."""
    bytecode = next(argument for argument in arguments if isinstance(argument, bytes))
    if not is_native(bytecode):
        raise StorageError("it holds a function that another version of Python compiled")
    return types.CodeType(*arguments)


def is_native(bytecode: bytes) -> bool:
    """Whether `bytecode` reads as instructions of this Python. A pickle does not name its version.

    Every function has a RESUME, and each instruction is followed by a number of empty words. Both
    the instructions' codes and those numbers change between versions.
    """
    listing = io.StringIO()
    try:
        dis.dis(bytecode, file=listing)
    except (LookupError, ValueError):
        return False
    text = listing.getvalue()
    n_listed = sum(bool(line) for line in text.splitlines())
    names = [dis.opname[opcode] for opcode in bytecode[::2] if opcode]
    known = all(name in dis.opmap for name in names)
    return known and "RESUME" in names and "CACHE" not in text and n_listed == len(names)
