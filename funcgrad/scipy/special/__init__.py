"""Special functions, with SciPy's names and values, for use under every transform."""

from funcgrad.scipy.special import (
    _bessel,
    _elliptic,
    _error,
    _gamma,
    _hypergeometric,
    _incomplete,
    _integrals,
    _logarithms,
    _sums,
)
from funcgrad.scipy.special._bessel import *
from funcgrad.scipy.special._elliptic import *
from funcgrad.scipy.special._error import *
from funcgrad.scipy.special._gamma import *
from funcgrad.scipy.special._hypergeometric import *
from funcgrad.scipy.special._incomplete import *
from funcgrad.scipy.special._integrals import *
from funcgrad.scipy.special._logarithms import *
from funcgrad.scipy.special._sums import *

__all__ = []
__all__ += _bessel.__all__
__all__ += _elliptic.__all__
__all__ += _error.__all__
__all__ += _gamma.__all__
__all__ += _hypergeometric.__all__
__all__ += _incomplete.__all__
__all__ += _integrals.__all__
__all__ += _logarithms.__all__
__all__ += _sums.__all__
