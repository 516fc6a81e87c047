"""Simulation, bootstraps and posterior draws.

Read `bootstrap` first. It draws data sets from `simulation`, which `refitter` fits and
`replicates` runs in parallel. The cluster bootstrap assembles its data sets in `cluster_cells`, or
in `cluster_rows` if the refits need rows, once `effective_clusters` has shown that there are enough
clusters. `posterior_draws` needs no refits, and stands alone.
"""
