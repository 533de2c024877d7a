"""A model's rows as arrays, and the one accumulator of their cross-products."""
