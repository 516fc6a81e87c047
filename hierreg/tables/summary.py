"""A report that prints itself and writes itself in five formats."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral

from hierreg.errors import OptionError, listing
from hierreg.tables.model import Report
from hierreg.tables.writers.csv import to_csv
from hierreg.tables.writers.html import to_html
from hierreg.tables.writers.latex import to_latex
from hierreg.tables.writers.markdown import to_markdown
from hierreg.tables.writers.text import to_text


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

    def as_text(self, width: int = 80) -> str:
        """Return fixed-width text.

        Parameters
        ----------
        width : int
            The most columns on a line; a wider table continues in panels below itself.
        """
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

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _checked(width: int) -> int:
    if not isinstance(width, Integral) or width < 60:
        raise OptionError(f"width must be a whole number of at least 60, not {width!r}.")
    return int(width)
