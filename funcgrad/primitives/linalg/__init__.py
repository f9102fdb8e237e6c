"""Linear algebra on stacks of matrices: the last two axes are a matrix, the rest a batch.

Each primitive here has its own derivative, and expands to LAPACK calls (`routines`) or, for a
small matrix, to straight-line code (`unrolled`). Operands share one inexact dtype.
"""

from funcgrad.primitives.linalg.determinants import *
from funcgrad.primitives.linalg.factorizations import *
from funcgrad.primitives.linalg.matrices import *
from funcgrad.primitives.linalg.schur import *
from funcgrad.primitives.linalg.solvers import *
from funcgrad.primitives.linalg.spectral import *
