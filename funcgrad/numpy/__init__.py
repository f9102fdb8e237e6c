"""NumPy's functions, for immutable arrays and under every transform."""

from typing import Any as _Any

from funcgrad.core.lazy import submodule as _submodule
from funcgrad.numpy._creation import *
from funcgrad.numpy._dtypes import *
from funcgrad.numpy._elementwise import *
from funcgrad.numpy._methods import attach_methods as _attach_methods
from funcgrad.numpy._padding import *
from funcgrad.numpy._products import *
from funcgrad.numpy._reductions import *
from funcgrad.numpy._shapes import *
from funcgrad.numpy._ufunc import *

_attach_methods()


def __getattr__(name: str) -> _Any:
    return _submodule(__name__, name, ("fft", "linalg"))
