"""A controller as C99, with a bound on its rounding error."""
