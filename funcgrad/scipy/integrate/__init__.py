"""Quadrature and initial value problems, with SciPy's signatures."""
