"""Whole procedures, from arrays to an `Estimate`. Nothing here warns or formats."""
