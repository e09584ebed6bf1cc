"""Near-optimal feedback laws for nonlinear plants, with a proof of where they work and what they cost."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use: JAX alone takes a second, and
# running a saved law does not need it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
