"""The way in: the public models, and the functions that build and load them.

Read `base` first, which takes in the data, and then `ridge` and `lasso`. Their methods only gather
their arguments into records, call `hierreg.linear` or `hierreg.l1`, and label what comes back with
a class from `hierreg.results`. `loading` opens saved files. `bias_variance` studies an estimator
under a stated truth, whose arguments `bias_variance_arguments` reads. `many` is `fit_many`, and
`dask_family` builds a model with a family from a Dask frame.
"""
