"""Functions from CasADi and JAX, which cannot be run on trimtab's symbols and are translated instead."""
