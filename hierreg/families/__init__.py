"""The generalised model: binary, count and positive responses, as arrays without labels.

The linear predictor is η = Xβ + Zδ + offset, and the loss is the deviance plus the penalties of the
normal model. Its minimum over δ is found by penalised iteratively reweighted least squares (PIRLS),
and δ is integrated out around that mode.

Read `driver` first, which is a whole fit from top to bottom. Then, as they come up:

- `response` reads `family=` and checks the response; `family` has each family's formulas.
- `working` re-weights the rows for the solver, and `mode` is PIRLS on them.
- `separation` refuses data for which some fixed effect is infinite.
- `objective` is what Newton's method minimises. It takes one of three approximations:
  `laplace` for any factors, `one_factor` for one, and `quadrature` for one with few terms.
  `group_sums` has the passes over the rows for the last two, and `changes` what all three share.
- `optimum` runs the searches and chooses the number of quadrature points.
- `partitioned` stands in for `working` on Dask, and `partitioned_groups` for `group_sums`.
  `partition_sums` is what the workers run.
- `means` averages the expected response over deviations that are not known.

The *loss* of a row is half its deviance. Its derivatives in η are -r, w, w′ and w″: r is the score
and w the observed information, or working weight. Ψ = Λ⁻¹ is a prior covariance over the scale φ.
"""
