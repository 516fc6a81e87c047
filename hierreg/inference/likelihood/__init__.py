"""Inference that compares values of the likelihood.

- `ratio`: likelihood-ratio tests. `nesting` first checks that two fits can be compared, and
  `noise_nesting` that their noise structures can.
- `variance_profile`: profile likelihood intervals for the variance components. It minimises the
  criterion of `profile_deviance`, which is best read first. `correlation_profile` does the same
  for correlations.
- `noise_intervals`: intervals for the parameters of a noise structure.
"""
