"""From a problem to a controller."""
