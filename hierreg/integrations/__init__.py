"""Bridges to other packages, each imported only on use.

- `sklearn` wraps the ridge model as scikit-learn estimators, which share `sklearn_base`.
- `stargazer` registers the results with that table maker.
- `maketables` adds absorbed effects to the tables of that package, which reads the rest unaided.
"""
