"""How noisy the rows are: what selection, smoothing and inference all measure against."""
