"""The lasso: its solver, its tuning and its paths."""
