"""The running total of a reduction, held in a vector register."""

from __future__ import annotations

import math

from funcgrad.backends.cpu.arithmetic import operate
from funcgrad.backends.cpu.assembly import Function, Operand, Variable, element_of, number
from funcgrad.backends.cpu.evaluator import Evaluator
from funcgrad.backends.cpu.schedule import Nest
from funcgrad.loopir.expression import Expr, load
from funcgrad.loopir.statements import Reduce, identity

# A lane adds this many values plainly. Such blocks are then added with their rounding errors kept
# (Knuth's two-sum), so the error does not grow with the length.
BLOCK = 32


class RunningTotal:
    def __init__(self, function: Function, nest: Nest, reduction: Reduce):
        self.function = function
        self.reduction = reduction
        self.depth = nest.depth_of(reduction)
        self._is_whole = nest.is_whole(reduction)
        self._across_lanes = nest.order.axis not in nest.costs.axes_of(reduction.offset)
        dtype, order = reduction.buffer.dtype, nest.order
        self._in_a_loop = self.depth < len(order.axes)
        length = nest.costs.iterations(order, len(order.axes))
        length //= nest.costs.iterations(order, self.depth) if self.depth else nest.chunks
        self._sums_products = nest.sums_products
        is_sum = dtype.kind == "f" and reduction.operation == "add"
        self.is_blocked = is_sum and length > BLOCK and not nest.sums_products
        self._identity = number(
            identity(reduction.operation, dtype), element_of(dtype), order.lanes
        )
        self._block, self._total, self._error = (
            Variable(function, self._identity, initialise=False) for _ in range(3)
        )

    def _combined(self, left: Operand, right: Operand) -> Operand:
        reduction = self.reduction
        return operate(self.function, reduction.operation, reduction.buffer.dtype, left, right)

    def begin(self) -> None:
        for variable in (self._block, self._total, self._error)[: 3 if self.is_blocked else 1]:
            variable.set(self._identity)

    def add(self, evaluate: Evaluator, term: Expr) -> None:
        if self._sums_products:
            factors = [*map(evaluate.vector, term.args), self._block.get()]
            self._block.set(operate(self.function, "multiply_add", term.dtype, *factors))
            return
        value = evaluate.vector(term)
        if self._across_lanes and evaluate.lanes.mask is not None:
            value = self.function.select(evaluate.lanes.mask, value, self._identity)
        self._block.set(self._combined(self._block.get(), value) if self._in_a_loop else value)

    def end_block(self) -> None:
        binary = self.function.binary
        old, block = self._total.get(), self._block.get()
        total = binary("fadd", old, block)
        from_block = binary("fsub", total, old)
        from_old = binary("fsub", total, from_block)
        lost = binary("fadd", binary("fsub", old, from_old), binary("fsub", block, from_block))
        self._error.set(binary("fadd", self._error.get(), lost))
        self._total.set(total)
        self._block.set(self._identity)

    def result(self, evaluate: Evaluator) -> Operand:
        """What the reduction's element is to hold."""
        value = self._corrected() if self.is_blocked else self._block.get()
        if self._across_lanes:
            value = self._across(value)
        if self._is_whole:
            return value
        reduction = self.reduction
        return self._combined(
            evaluate(load(reduction.buffer, reduction.offset, reduction.guard)), value
        )

    def _corrected(self) -> Operand:
        function, total, error = self.function, self._total.get(), self._error.get()
        # The error of an infinite total is NaN.
        finite = function.compare("olt", function.intrinsic("fabs", error), error.like(math.inf))
        return function.select(finite, function.binary("fadd", total, error), total)

    def _across(self, vector: Operand) -> Operand:
        function = self.function
        while vector.lanes > 2:
            half = vector.lanes // 2
            halves = range(half), range(half, vector.lanes)
            vector = self._combined(*(function.shuffle(vector, None, picks) for picks in halves))
        if vector.lanes == 1:
            return vector
        return self._combined(function.lane(vector, number(0)), function.lane(vector, number(1)))
