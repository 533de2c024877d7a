"""Curves for given shapes: exact, smooth and penalised fits, and inference on them."""
