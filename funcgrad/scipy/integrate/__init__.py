"""Quadrature and initial value problems, with SciPy's signatures."""

from funcgrad.diffeq import solve_bvp, solve_ivp
from funcgrad.numpy import trapezoid
from funcgrad.scipy.integrate._quad import IntegrationWarning, dblquad, quad

__all__ = ["IntegrationWarning", "dblquad", "quad", "solve_bvp", "solve_ivp", "trapezoid"]
