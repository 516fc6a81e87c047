"""The criteria that choose the penalties: REML, ML, GCV and cross-validation."""
