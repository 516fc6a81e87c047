"""The file format of saved fits and models. No other package knows it.

A file holds a *state*: a tree of JSON values and plain arrays. Every key of a state is spelled out
in this package, so that renaming an attribute elsewhere cannot change a file. Read in this order:

- `files`: what each kind of file holds. Its `write` and `read` are the way in.
- `records`, `lasso_records`, `uncertainty`, `models`, `encoders`: a ``write_x`` and a ``read_x``
  for each record, side by side. `covariates`, `crossed` and `bounded` have parts of those.
- `values`: labels and the caller's own values.
- `archive`: a state as a ZIP file.
- `version_1`, `pickles`, `bytecode`: what earlier releases wrote.

To store a new field, add a line to its record's ``write_x``::

    "key": record.field,

and one to its ``read_x``, with the value that describes a fit of version 1, which lacks the key::

    field=state.get("key", None),  # Version 1 has no such thing.

A value that has to be computed from a version-1 file's other contents belongs in `version_1`.
"""
