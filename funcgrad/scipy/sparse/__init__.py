"""`scipy.sparse.linalg`'s solvers. The matrices themselves are in `funcgrad.sparse`."""

from funcgrad.scipy.sparse import linalg

__all__ = ["linalg"]
