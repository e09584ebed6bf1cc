"""Plants from python-control, SymPy and matrices. No tool is imported until it is used."""
