"""Bridges to other packages, each imported only on use.

`sklearn` wraps the ridge model as a scikit-learn regressor, and `stargazer` registers the results
with that table maker. maketables needs no module: it reads the `__maketables_*__` members in
`hierreg.results.reporting`.
"""
