"""A tree of JSON values and arrays as one ZIP file: `fit.json`, and one `.npy` file per array."""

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
from hierreg.storage import version_1

FORMAT_VERSION = 2
_FORMAT = "hierreg fit"
_HEADER = "fit.json"
_ARRAY = "$array"


def write(path: str | os.PathLike[str], state: dict[str, Any]) -> None:
    """Write the file whole or not at all."""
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
    draft = target.with_name(f".hierreg-{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo(_HEADER), text)
                for number, array in enumerate(arrays):
                    with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        # The user named the target, not the draft.
        raise type(error)(error.errno, error.strerror, str(target)) from error
    finally:
        draft.unlink(missing_ok=True)


def _require_replaceable(target: Path) -> None:
    """Refuse what renaming a new file onto it would destroy, whatever its permissions."""
    if not target.exists() or target.is_dir():
        return
    if not target.is_file():
        raise StorageError(
            f"{str(target)!r} is a pipe, a socket or a device. Save to an ordinary file, and copy "
            "that there."
        )
    # The superuser has access to a file that nobody may write.
    writers = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    if not (os.access(target, os.W_OK) and target.stat().st_mode & writers):
        raise StorageError(
            f"{str(target)!r} is read-only. Make it writable, or save under another name."
        )


def read(file: IO[bytes], name: str) -> dict[str, Any]:
    """Read the state that `write` was given, in the layout of the current version."""
    try:
        with zipfile.ZipFile(file) as archive:
            return _read_state(archive, name)
    except (StorageError, MemoryError):
        raise
    except Exception as error:  # Each decompressor that damage can call up has its own errors.
        raise StorageError(
            f"{name!r} is truncated, damaged, or not a saved hierreg fit or model ({error})."
        ) from error


def _read_state(archive: zipfile.ZipFile, name: str) -> dict[str, Any]:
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

    state: dict[str, Any] = json.loads(text, object_hook=put_back)["state"]
    return version_1.upgrade(state) if version == 1 else state
