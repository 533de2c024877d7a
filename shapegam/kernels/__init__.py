"""Algorithms over plain arrays, whose loops numba compiles."""
