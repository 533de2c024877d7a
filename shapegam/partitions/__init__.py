"""Fits of a table that lies in Dask partitions."""
