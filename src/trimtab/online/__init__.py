"""Learning while the plant runs."""
