"""One generated function: what it receives, how it fails, and how it notices Ctrl-C."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from funcgrad.backends.cpu.assembly import Function, Module, Operand, Variable, number
from funcgrad.backends.cpu.evaluator import MathLibrary, Scope
from funcgrad.backends.cpu.status import FIRST_FAILURE, define_poll, has_failed, report
from funcgrad.loopir.statements import Buffer, Failure, Resource

# Estimated cycles between two looks at the clock.
POLL_INTERVAL = 1 << 22


class Unit:
    """What all the functions of one compiled program share."""

    def __init__(self) -> None:
        self.module = Module()
        self.library = MathLibrary(self.module)
        self.failures: dict[Failure, int] = {}
        self._poll: str | None = None

    @property
    def poll(self) -> str:
        self._poll = self._poll or define_poll(self.module)
        return self._poll


class Frame(Scope):
    """A function that returns nothing. It reports a failure in the status record and leaves."""

    status: Operand
    # The part of the work that this call does, if the function runs on several threads.
    chunk: Operand

    def __init__(self, unit: Unit):
        super().__init__(Function(unit.module), unit.library)
        self.unit = unit
        self.may_fail = False
        self.exit = self.function.label()
        self._budget = Variable(self.function, number(POLL_INTERVAL))
        self._cleanup: list[tuple[str, Operand]] = []

    def at_exit(self, symbol: str, argument: Operand) -> None:
        self._cleanup.append((symbol, argument))

    def finish(self, name: str, exported: bool = False) -> str:
        self.function.flow_into(self.exit)
        for symbol, argument in reversed(self._cleanup):
            self.function.call(symbol, [argument])
        self.function.emit("ret void")
        return self.unit.module.add(self.function, name, exported)

    def fail(self, failure: Failure, culprit: Operand) -> None:
        failures = self.unit.failures
        self.stop(FIRST_FAILURE + failures.setdefault(failure, len(failures)), culprit)

    def stop(self, code: int, culprit: Operand) -> None:
        self.may_fail = True
        report(self.function, self.status, code, culprit)
        self.function.jump(self.exit)
        self.function.begin(self.function.label())

    def leave_if_failed(self) -> None:
        self.may_fail = True
        function = self.function
        function.jump_if(function.rarely(has_failed(function, self.status)), self.exit)

    def spend(self, cycles: float) -> None:
        """Account for one step of a loop, and now and then ask whether to stop."""
        function = self.function
        left = function.binary("sub", self._budget.get(), int(min(cycles, POLL_INTERVAL)) + 1)
        self._budget.set(left)
        with function.when(function.rarely(function.compare("slt", left, 0))):
            self._budget.set(number(POLL_INTERVAL))
            function.call(self.unit.poll, [self.status])
            self.leave_if_failed()

    @contextmanager
    def outlined(self, name: str, resources: Iterable[Resource], chunks: int) -> Iterator[Frame]:
        """A new function over the given resources, which is called here for each chunk."""
        passed = [r for r in resources if not isinstance(r, Buffer) or r.contents is None]
        arguments = [self.status, *map(self.read, passed)]
        inner = Frame(self.unit)
        if chunks == 1:
            received = [_parameter_like(inner.function, argument) for argument in arguments]
        else:
            received = inner._unpacked(arguments)
        inner.status = received[0]
        inner.places.update(zip(passed, received[1:], strict=True))
        yield inner
        if chunks == 1:
            self.function.call(inner.finish(name), arguments)
        else:
            self._run_on_threads(inner.finish(name), arguments, chunks)
        # While it waits for the other threads, this one may be interrupted.
        if inner.may_fail or chunks > 1:
            self.leave_if_failed()

    def _unpacked(self, models: list[Operand]) -> list[Operand]:
        function = self.function
        context, self.chunk = function.parameter("ptr"), function.parameter("i64")
        return [
            function.load(function.offset(context, "i64", position), model.element)
            for position, model in enumerate(models)
        ]

    def _run_on_threads(self, task: str, arguments: list[Operand], chunks: int) -> None:
        function = self.function
        context = function.slot(f"[{len(arguments)} x i64]", alignment=64)
        for position, argument in enumerate(arguments):
            function.store(argument, function.offset(context, "i64", position))
        job = [Operand("ptr", 1, f"@{task}"), context, number(chunks), self.status]
        function.call("threads.run_chunks", job)


def _parameter_like(function: Function, model: Operand) -> Operand:
    return function.parameter(model.element, 1, "noalias " if model.element == "ptr" else "")
