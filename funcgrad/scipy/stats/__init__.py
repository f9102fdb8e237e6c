"""Probability distributions and sample statistics, with SciPy's names and parameters."""

from funcgrad.scipy.stats import _continuous, _discrete, _kde, _multivariate, _summaries
from funcgrad.scipy.stats._continuous import *
from funcgrad.scipy.stats._discrete import *
from funcgrad.scipy.stats._kde import *
from funcgrad.scipy.stats._multivariate import *
from funcgrad.scipy.stats._summaries import *

__all__ = []
__all__ += _continuous.__all__
__all__ += _discrete.__all__
__all__ += _kde.__all__
__all__ += _multivariate.__all__
__all__ += _summaries.__all__
