"""The writers, which turn a `Report` into text in one format each.

`text`, `latex`, `html`, `markdown` and `csv` each have one function `to_<format>(report, ...)`,
which a method of `Summary` calls. `layout` measures cells and splits tables that are too wide for
the page, and `latex_text` escapes text for LaTeX. A writer knows nothing about statistics.
"""
