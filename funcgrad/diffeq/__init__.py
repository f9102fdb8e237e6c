"""Differential equations with SciPy's interface, compiled, with derivatives that can be trusted."""

from funcgrad.diffeq._ivp import solve_ivp

__all__ = ["solve_ivp"]
