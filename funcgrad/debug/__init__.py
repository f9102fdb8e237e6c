"""Prints, checks and callbacks that work in compiled code and under every transform."""

from funcgrad.debug._observing import callback, check, print

__all__ = ["callback", "check", "print"]
