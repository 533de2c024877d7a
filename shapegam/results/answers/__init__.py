"""What analysts report: effects, slopes, contrasts and inversions, each with its interval."""
