"""Simulation, bootstraps and posterior draws.

Read `bootstrap` first. It draws data sets from `simulation`, and has `replicates` run their refits
in parallel. The cluster bootstrap assembles its data sets in `cluster_cells`, once
`effective_clusters` has shown that there are enough clusters. `posterior_draws` needs no refits,
and stands alone.
"""
