"""Structured control flow, collectives, and the lower-level operations of `jax.lax`."""

from typing import Any as _Any

from funcgrad.core.lazy import submodule as _submodule
from funcgrad.lax._branches import *
from funcgrad.lax._collectives import *
from funcgrad.lax._contraction import *
from funcgrad.lax._elementwise import *
from funcgrad.lax._loops import *
from funcgrad.lax._ordering import *
from funcgrad.lax._shapes import *
from funcgrad.lax._slicing import *
from funcgrad.lax._windows import *


def __getattr__(name: str) -> _Any:
    return _submodule(__name__, name, ("linalg",))
