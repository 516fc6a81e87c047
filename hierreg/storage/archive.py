"""Write and read a state as one ZIP file: `fit.json`, and one `.npy` file per array."""

from __future__ import annotations

import io
import json
import os
import stat
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from hierreg.errors import StorageError

# A tree of JSON values and of arrays that hold no objects.
State = dict[str, Any]

FORMAT_VERSION = 2
_FORMAT = "hierreg fit"
_HEADER = "fit.json"
_ARRAY = "$array"


def write(path: str | os.PathLike[str], state: State) -> None:
    """Write a temporary file and rename it, so that a failure leaves an existing file intact."""
    arrays: list[np.ndarray[Any, Any]] = []

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise StorageError(f"A value of type {type(value).__name__} cannot be saved.")
        arrays.append(value)
        return {_ARRAY: len(arrays) - 1}

    header = {"format": _FORMAT, "version": FORMAT_VERSION, "state": state}
    text = json.dumps(header, default=set_aside)
    _require_replaceable(Path(path).expanduser())
    target = Path(path).expanduser().resolve()
    temporary = target.with_name(f".hierreg-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_HEADER), text)
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        # The user named the target, not the temporary file.
        raise type(error)(error.errno, error.strerror, str(target)) from error
    finally:
        temporary.unlink(missing_ok=True)


def _require_replaceable(target: Path) -> None:
    """Refuse special and read-only files, which a rename would replace without complaint."""
    if not target.exists() or target.is_dir():
        return
    if not target.is_file():
        raise StorageError(
            f"{str(target)!r} is a pipe, a socket or a device. Save to an ordinary file, and copy "
            "that there."
        )
    # For the superuser `os.access` is always true, so the permission bits are checked too.
    writers = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    if not (os.access(target, os.W_OK) and target.stat().st_mode & writers):
        raise StorageError(
            f"{str(target)!r} is read-only. Make it writable, or save under another name."
        )


def read(file: IO[bytes], name: str) -> tuple[State, int]:
    """Return a file's state and its format version. `name` is for error messages."""
    try:
        with zipfile.ZipFile(file) as archive:
            return _read_state(archive, name)
    except (StorageError, MemoryError):
        raise
    except Exception as error:  # A damaged header can select any decompressor, with its errors.
        raise StorageError(
            f"{name!r} is truncated, damaged, or not a saved hierreg fit or model ({error})."
        ) from error


def _read_state(archive: zipfile.ZipFile, name: str) -> tuple[State, int]:
    text = archive.read(_HEADER)
    header = json.loads(text)
    if (version := header["version"]) > FORMAT_VERSION:
        raise StorageError(
            f"{name!r} has format version {version}, and this hierreg reads up to version "
            f"{FORMAT_VERSION}. Upgrade hierreg to open it."
        )
    if header["format"] != _FORMAT:
        raise ValueError(f"its format is {header['format']!r}")

    def put_back(node: dict[str, Any]) -> Any:
        if _ARRAY not in node:
            return node
        # Reading a member to its end checks its checksum.
        return np.load(io.BytesIO(archive.read(f"{node[_ARRAY]}.npy")), allow_pickle=False)

    return json.loads(text, object_hook=put_back)["state"], version
