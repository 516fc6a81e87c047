"""Fitting rows that come in partitions, as on Dask, without bringing them together.

Each partition is reduced to the R factors of its groups, and these are merged. Read in this order:

- `partitions`: what is needed of partitioned rows, whatever holds them.
- `batches`: reduces one batch after another, and merges them, for `update` and `save` too.
- `partition_design`: a formula's levels and transform states, from passes over the partitions.
  `design_pass` is one such pass.
- `dask_sample`: builds the encoder and reduces the rows of a Dask DataFrame.
- `dask_frame` and `dask_tree`: run a function on each Dask partition, and merge the results.
- `checksum`: detects that the rows have changed when they are read again.
"""
