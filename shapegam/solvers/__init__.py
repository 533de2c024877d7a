"""Solvers of the one convex program: our own, and outside ones through cvxpy."""
