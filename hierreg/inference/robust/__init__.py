"""Cluster-robust (sandwich) covariances of the fixed effects β.

They follow Bell and McCaffrey (2002), as Pustejovsky and Tipton (2018) extend them to a working
covariance, which here is the fitted model's. Read in this order:

- `clusters` finds the clusters, and checks that they contain the groups.
- `sandwich` sums the clusters' scores, and finds the degrees of freedom.
- `adjustments` applies CR0 to CR3 to each cluster's residuals.
- `cluster_products` supplies the products with V⁻¹ that those need, and sets the notation.
- `cr2_elimination` eliminates the random effects within a cluster, for CR2's integral.
- `absorbed` allows for absorbed effects that cut across the clusters.
- `score_rows` has each row's score, and `row_clusters` sums those over any clusters: very many, or
  some that cut across a factor. `multiway` combines several dimensions of them.
- `own_columns` finds the predictors that lie in one such cluster, and so have no robust error.
- `stacks` is linear algebra on many small matrices at once.
"""
