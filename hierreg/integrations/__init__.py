"""Bridges to other packages, each imported only on use.

`sklearn` wraps the ridge model as a scikit-learn regressor, and `stargazer` registers the results
with that table maker. The package maketables reads the results as they are, and the module of that
name adds their absorbed effects.
"""
