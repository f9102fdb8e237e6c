"""What one attempt to trace a function keeps, and what the next attempt should do differently."""

from __future__ import annotations

import ast
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypeVar

from funcgrad.core.errors import UnsupportedCodeError

if TYPE_CHECKING:
    from funcgrad.core.source import Source
    from funcgrad.frontend.draws import Draws
    from funcgrad.frontend.joins import Join
    from funcgrad.frontend.outside import Outside
    from funcgrad.frontend.slots import Slot, TracedRegion
    from funcgrad.frontend.symbols import Origins

# Whatever a variable of the user's holds: any Python object, a traced scalar, or a `Proxy`.
Value: TypeAlias = Any
Born = TypeVar("Born")

# The age of the caller's objects, and that of any other whose making was not seen.
OUTSIDE, UNSEEN = 0, 1


class Restart(BaseException):
    """A decision has changed, so tracing starts again. No handler of the user's may catch it."""


class Unreachable(BaseException):
    """The program will have raised an error before it gets here."""


@dataclasses.dataclass
class TraceDecisions:
    """Tracing starts with every input traced and every loop rolled, and gives way where it must."""

    # Multiplies the room that a list gets if nothing bounds its length.
    room: int
    # How long a slice between two positions from an array is guessed to be at most, or 0.
    slice_room: int = 0
    # The inputs whose values are built in, and the arrays that overlap others, by their paths.
    static: set[Hashable] = dataclasses.field(default_factory=set)
    overlapping: set[Hashable] = dataclasses.field(default_factory=set)
    # The loops whose first step is traced on its own.
    peeled: set[ast.AST] = dataclasses.field(default_factory=set)
    # The loops that are not rolled, each with the error to raise if it cannot be unrolled either.
    unrolled: dict[ast.AST, UnsupportedCodeError] = dataclasses.field(default_factory=dict)
    # Whether even a generator that the function seeds itself is drawn from at run time.
    draws_late: bool = False
    # The functions of `itertools` that may not read ahead.
    lazy: set[object] = dataclasses.field(default_factory=set)


class TraceAttempt:
    outside: Outside
    draws: Draws
    # call(function, *args, **kwargs), for the modules that `calls` itself imports.
    call: Callable[..., Value]

    def __init__(self, decisions: TraceDecisions, is_direct: bool):
        self.decisions = decisions
        # Whether the call is under no transform.
        self.is_direct = is_direct
        # The branches and loop bodies that are being traced, the innermost last.
        self.regions: list[TracedRegion] = []
        self.clock = UNSEEN
        self._births: dict[int, tuple[int, object]] = {}
        # For each stand-in of an outside object, by its id, what fetches an attribute.
        self.loaders: dict[int, Callable[[str], Value]] = {}
        self.loaded: set[Slot] = set()
        self.changed_outside: dict[Slot, None] = {}
        # The ids of containers that may also exist as a copy, which would not see a change.
        self.frozen: set[int] = set()
        # What each loop carried when the loop around it was last traced.
        self.precedents: dict[ast.AST, Join] = {}
        # When the outermost loop that is being traced began.
        self.nest_start = UNSEEN
        self.equations = 0
        self.unrolled_steps = 0
        self.has_popped = False
        # Whether an integer on one path and a float on another stay apart where the paths join.
        self.keeps_kinds = False
        # The lines with a slice whose length has been guessed.
        self.guesses: set[Source] = set()
        # For each line, what must be known for Python itself to compute integers that may overflow.
        self.overflows: defaultdict[Source, Origins] = defaultdict(frozenset)
        # The definitions that are running, each with the number of regions around its call.
        self.calls: list[tuple[ast.AST, int]] = []
        # While an iterator reads ahead: each list, and each object with an attribute, that it read.
        self.reads: dict[tuple[int, str], tuple[Value, str]] | None = None

    def note_read(self, holder: Value, name: str = "") -> None:
        if self.reads is not None:
            self.reads[id(holder), name] = holder, name

    def born(self, value: Born, outside: bool = False) -> Born:
        """Note when an object was made. A region need not undo changes to one that it made."""
        if id(value) not in self._births:
            self.clock += 1
            self._births[id(value)] = OUTSIDE if outside else self.clock, value
        return value

    def birth(self, value: object) -> int:
        return self._births.get(id(value), (UNSEEN,))[0]


current_attempt: ContextVar[TraceAttempt] = ContextVar("imperative")
attempt = current_attempt.get


def born(value: Born) -> Born:
    return attempt().born(value)


def refuse(what: str, fix: str = "", why: str = "") -> NoReturn:
    raise UnsupportedCodeError(what, why=why, fix=fix)


class Proxy:
    """Stands for a value that only the interpreter can work with."""

    description: str

    def _refuse(self, *others: object) -> NoReturn:
        refuse(f"fg.imperative cannot use {self.description} in this way.")

    __bool__ = __len__ = __iter__ = __index__ = __float__ = __array__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __str__ = _refuse


def described(value: object) -> str:
    return value.description if isinstance(value, Proxy) else f"a {type(value).__name__}"
