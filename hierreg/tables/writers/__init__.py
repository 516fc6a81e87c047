"""The writers, which turn a `Report` into one format each.

`text`, `latex`, `html`, `markdown`, `csv`, `word`, `excel` and `frame` each have one function
`to_<format>(report, ...)`, which a method of `Summary` calls. `layout` measures cells and splits
tables that are too wide for the page, `latex_text` escapes text for LaTeX, and `grid` lays a report
out for spreadsheets. A writer knows nothing about statistics.
"""
