"""A report that prints itself and writes itself in seven formats."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

import pandas as pd

from hierreg.errors import OptionError, listing
from hierreg.tables.model import Report
from hierreg.tables.writers.csv import to_csv
from hierreg.tables.writers.excel import to_excel
from hierreg.tables.writers.frame import to_frame
from hierreg.tables.writers.html import to_html
from hierreg.tables.writers.latex import to_latex
from hierreg.tables.writers.markdown import to_markdown
from hierreg.tables.writers.text import least_page, to_text
from hierreg.tables.writers.word import to_word


@dataclass(frozen=True, repr=False)
class Summary(Report):
    """Tables of results. They print as text, and Jupyter shows them as HTML."""

    def only(self, start: str) -> Summary:
        """Return some of the tables alone, without the header and the notes.

        Parameters
        ----------
        start : str
            How their titles start, such as "Global", "Penalties" or "Deviations".
        """
        tables = [table for table in self.tables if table.title.startswith(str(start))]
        if not tables:
            titles = listing([table.title for table in self.tables])
            raise OptionError(f"No title starts with {start!r}. The tables are {titles}.")
        return Summary("", [], tables)

    def as_text(self, width: int | None = None) -> str:
        """Return fixed-width text.

        Parameters
        ----------
        width : int, optional
            The most columns on a line; a wider table continues in panels below itself. By default
            80, or up to 120 for a table without a header, such as fits side by side.
        """
        if width is None:
            return to_text(self, 80 if self.facts else least_page(self, 80, 120))
        return to_text(self, _checked(width))

    def as_latex(self, width: int | None = None, document: bool = False) -> str:
        """Return LaTeX that needs the packages booktabs and longtable.

        Parameters
        ----------
        width : int, optional
            About how many characters fit on a line; a wider table continues in panels. The default
            suits the article class, and 100 suits margins of an inch.
        document : bool
            Add a preamble, so that the text compiles by itself.
        """
        usual = 100 if document else 78
        return to_latex(self, _checked(usual if width is None else width), document)

    def as_html(self) -> str:
        """Return an HTML fragment with its own styles."""
        return to_html(self)

    def as_markdown(self) -> str:
        """Return Markdown with pipe tables."""
        return to_markdown(self)

    def as_csv(self) -> str:
        """Return CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        return to_csv(self)

    def to_frame(self) -> pd.DataFrame:
        """Return the tables' numbers at full precision, without the header, stars and notes.

        Returns
        -------
        pandas.DataFrame
            One table keeps its rows and columns. Several are stacked, with their titles as the
            outer level of the index; `only` picks one. A summary without tables gives its header.
        """
        return to_frame(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file in the format that its suffix names, replacing any file of that name.

        Parameters
        ----------
        path : str or path-like
            It ends in .txt, .tex, .html, .md, .csv, .docx or .xlsx. The last two need the extras
            `word` and `excel`. Text is written as UTF-8, and LaTeX as a fragment to input.
        """
        path = Path(path).expanduser()
        if (write := _BY_SUFFIX.get(path.suffix.lower())) is None:
            raise OptionError(
                f"The file's name must end in one of {listing(list(_BY_SUFFIX))}, and "
                f"{path.name!r} does not."
            )
        content = write(self)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


_BY_SUFFIX: dict[str, Callable[[Summary], str | bytes]] = {
    ".txt": lambda summary: summary.as_text() + "\n",
    ".tex": Summary.as_latex,
    ".html": Summary.as_html,
    ".md": Summary.as_markdown,
    ".csv": Summary.as_csv,
    ".docx": to_word,
    ".xlsx": to_excel,
}


def _checked(width: int) -> int:
    if not isinstance(width, Integral) or width < 60:
        raise OptionError(f"width must be a whole number of at least 60, not {width!r}.")
    return int(width)
