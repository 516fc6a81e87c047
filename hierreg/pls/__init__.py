"""Penalised least squares on arrays: reduce the rows once, then eliminate block by block.

Sizes in the docstrings: n rows, c base columns of which the first v vary, p coefficients in β,
and for each factor G groups with q varying terms. Groups lie on the last axis, so that Python
loops over the few columns and NumPy over the many groups. V = I + ZΨZ' is the covariance of the
weighted rows given β, and Ψ = Λ⁻¹ a prior covariance, both in units of σ².
"""
