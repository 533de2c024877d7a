"""What users get back: fits, paths and screenings, with their summaries, plots and files."""
