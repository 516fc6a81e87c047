"""Cluster-robust covariances of β."""
