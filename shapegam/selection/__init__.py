"""Which shapes: local search, branch and bound, backfitting, lasso decoding, and AC/DC."""
