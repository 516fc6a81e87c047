"""Rows that come in partitions, as on Dask."""
