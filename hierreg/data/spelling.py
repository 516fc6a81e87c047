"""Refuse text labels that are probably mistakes: blanks, and one label in two spellings.

Categoricals are not checked. Converting to one is how a user says that the labels are as meant.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import repeat
from unicodedata import normalize

import pandas as pd

from hierreg.data.label_types import kinds_of
from hierreg.errors import DataError

# Typographic quotes, dashes and invisible characters, which Unicode normalisation leaves alone.
_TYPOGRAPHY = str.maketrans("‘’“”‐–—", "''\"\"---", "\u00ad\u200b\u200e\u200f\u2060\ufeff")
# Terminals' colour codes, and control characters such as the NULs that pad fixed-width fields.
_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f]")
_INNER_CAPITAL = re.compile(r"[a-z][A-Z]")
AS_MEANT = "If the labels are as you mean them, make them a Categorical: .astype('category')."


class Spellings:
    """Text labels, indexed by a normal form that ignores spacing, typography and case.

    Case does count in a single letter, and in generated ids such as ``"x7Kq"``, which are
    recognised by their many capitals after small letters. ``"007"`` and ``"7.0"`` both have the
    normal form ``"7"``.
    """

    def __init__(self, labels: pd.Index) -> None:
        self._labels = _texts(labels)
        sample = self._labels[:: len(self._labels) // 200 + 1]
        self._keep_case = 10 * sum(map(bool, map(_INNER_CAPITAL.search, sample))) > len(sample)
        self._keys = self._plain(self._labels)
        self._by_key = dict(zip(self._keys, self._labels, strict=True))

    def require_distinct(self, name: str) -> None:
        """Refuse a blank label, and two labels that are probably one."""
        if "" in self._by_key or len(self._by_key) < len(self._labels):
            self._refuse_variants(self._labels, self._keys, name)

    def require_new(self, labels: pd.Index, name: str) -> None:
        """Refuse those of `labels` that are new, but blank or another spelling of a known one."""
        texts = [text for text in _texts(labels) if text not in self._known]
        self._refuse_variants(texts, self._plain(texts), name)

    @cached_property
    def _known(self) -> set[str]:
        return set(self._labels)

    def _plain(self, labels: Sequence[str]) -> list[str]:
        """The normal form of each label."""
        # Iterators, so that each step's strings are freed at once.
        texts = (s if s.isascii() and s.isprintable() else _as_seen(s) for s in labels)
        trimmed = map(str.rstrip, map(" ".join, map(str.split, texts)), repeat("."))
        folded = (s if self._keep_case or len(s) < 2 else s.casefold() for s in trimmed)
        return [
            n.lstrip("0") or "0" if (n := s.removesuffix(".0")).isdigit() else s for s in folded
        ]

    def _refuse_variants(self, labels: Sequence[str], keys: Sequence[str], name: str) -> None:
        for label, key in zip(labels, keys, strict=True):
            if not key:
                raise DataError(
                    f"{name} has the blank label {label!r}, as some readers give for a missing "
                    f"value. Mark it as missing with .replace({label!r}, None). {AS_MEANT}"
                )
            if (other := self._by_key.get(key, label)) != label:
                # Two encodings of one accent print alike.
                show = ascii if normalize("NFC", label) == normalize("NFC", other) else repr
                raise DataError(
                    f"{name}: {show(label)} and {show(other)} may be one label spelled in two "
                    "ways. Make them agree, as with .replace, .str.strip(), .str.title(), "
                    f"pd.to_numeric or .str.normalize('NFKC'). {AS_MEANT}"
                )


def _as_seen(label: str) -> str:
    """A label without the characters and distinctions that a reader does not see."""
    return _CONTROLS.sub("", normalize("NFKC", label).translate(_TYPOGRAPHY))


def _texts(labels: pd.Index) -> list[str]:
    """Labels of one kind as a list, if they are text."""
    return labels.to_numpy(dtype=object).tolist() if kinds_of(labels) == {"text"} else []
