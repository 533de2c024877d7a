"""What any layer may use: arrays, the guarded Cholesky factor, threads and progress bars."""
