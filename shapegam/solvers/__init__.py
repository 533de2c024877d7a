"""Compiled kernels on arrays, and the programs stated for cvxpy."""
