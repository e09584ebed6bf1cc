"""Plants, problems and controllers, and the checks on them."""
