"""Quadrature and initial value problems, with SciPy's signatures."""

from funcgrad.numpy import trapezoid
from funcgrad.scipy.integrate._quad import IntegrationWarning, dblquad, quad

__all__ = ["IntegrationWarning", "dblquad", "quad", "trapezoid"]
