"""Gradient-based optimisers and their schedules, with the names and the form of Optax's."""

from funcgrad.optim import _optimizers, _schedules, _transformations
from funcgrad.optim._optimizers import *
from funcgrad.optim._schedules import *
from funcgrad.optim._transformations import *

__all__ = [*_optimizers.__all__, *_schedules.__all__, *_transformations.__all__]
