"""Statistics, intervals and tests of a fit, as plain records."""
