"""Penalties chosen from the data."""
