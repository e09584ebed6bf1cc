"""From a controller to a certificate. docs/proof.md gives the argument."""
