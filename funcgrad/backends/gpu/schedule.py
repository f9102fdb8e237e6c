"""Decides what runs where: on a grid of threads, inside one thread, or from the host.

After `scheduled`, a block holds `Grid`s, `Ensemble`s, `HostFor`s, `HostSwitch`es, library calls
and moves. Every other statement is small, and runs in one thread.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from funcgrad.backends.gpu.outside import LibraryCall, emit_library_call
from funcgrad.compiler.memory_plan import MemoryPlan
from funcgrad.core.types import BOOL, INT64, Axes, other_axes
from funcgrad.loopir import scalars
from funcgrad.loopir.builder import Builder
from funcgrad.loopir.expression import (
    Expr,
    affine_terms,
    boolean,
    constant,
    load,
    loop_index,
    mutable,
    walk,
)
from funcgrad.loopir.products import Product
from funcgrad.loopir.statements import (
    Assign,
    Block,
    Buffer,
    For,
    Kernel,
    Move,
    Reduce,
    Statement,
    Store,
    Switch,
    Write,
    all_expressions,
    reads,
)
from funcgrad.loopir.values import Stored

# The threads of a block, as in the prelude.
BLOCK = 256
_WARP = 32
# One thread does about this many iterations in the time that a launch takes.
_ITERATIONS_IN_A_LAUNCH = 64
# About as many threads as the largest GPUs hold at once.
_RESIDENT_THREADS = 1 << 18
_MOST_PIECES = 1024
# A smaller product is a kernel of our own, which a CUDA graph can hold.
_SMALLEST_LIBRARY_PRODUCT = 1 << 18


@dataclass(eq=False)
class Grid(Kernel):
    """A kernel for many threads. All its reductions keep the same axes.

    In `kept` and `reduced` the last axis varies fastest. Each result is shared by `lanes` threads,
    `stride` apart, in each of `pieces` blocks.
    """

    kept: Axes
    reduced: Axes = ()
    lanes: int = 1
    stride: int = 1
    pieces: int = 1

    @property
    def piece(self) -> Expr:
        return loop_index(-1, self.pieces)


class Ensemble(For):
    """An independent loop with a thread for each step."""


class HostFor(For):
    """A loop of launches. Its count and condition are constants or registers."""


class HostSwitch(Switch):
    """A choice between launches. Its index is a constant or a register."""


def scheduled(block: Block) -> Block:
    return _Scheduler(MemoryPlan(block).swaps).block(block)


class _Scheduler:
    def __init__(self, swaps: set[Move]):
        self._swaps = swaps
        self._widths: dict[Statement, float] = {}

    def block(self, block: Block) -> Block:
        return [new for statement in block for new in self._statement(statement)]

    def _statement(self, statement: Statement) -> Block:
        if self._width(statement) <= _ITERATIONS_IN_A_LAUNCH and not self._is_ensemble(statement):
            return [statement]
        match statement:
            case Kernel():
                return on_a_grid(statement)
            case Product():
                return _product(statement)
            case For() if self._is_ensemble(statement):
                return [Ensemble(statement.step, statement.count, boolean(True), statement.body)]
            case For():
                return self._host_loop(statement)
            case Switch():
                before, index = _in_a_register(statement.index)
                return [*before, HostSwitch(index, list(map(self.block, statement.branches)))]
        return [statement]

    def _width(self, statement: Statement) -> float:
        """The most iterations that could run at once, which one thread would do in turn."""
        if statement not in self._widths:
            self._widths[statement] = self._measured(statement)
        return self._widths[statement]

    def _measured(self, statement: Statement) -> float:
        match statement:
            case LibraryCall():
                return math.inf
            case Kernel():
                return math.prod(statement.extents)
            case Product():
                return statement.result.type.size * statement.left.shape[-1]
            case Move() if statement not in self._swaps:
                return statement.target.size
        inner = [self._width(each) for block in statement.blocks() for each in block]
        return max(inner, default=1) * _parallel_steps(statement)

    def _is_ensemble(self, statement: Statement) -> bool:
        """Whether a thread for each step beats launching the steps one after another."""
        steps = _parallel_steps(statement)
        nested = math.prod(map(_parallel_steps, perfect_nest(statement)))
        return steps > 1 and self._width(statement) / nested <= _ITERATIONS_IN_A_LAUNCH * nested

    def _host_loop(self, loop: For) -> Block:
        """The step is counted on the device, so that every step launches the same kernels."""
        before, count = _in_a_register(loop.count)
        body, condition = self.block(loop.body), loop.condition
        if loop.step in reads([*loop.body, Assign([], [condition])]):
            before.append(Assign([loop.step], [constant(0)]))
            body.append(Assign([loop.step], [loop.step + 1]))
        if condition.op not in ("constant", "mutable"):
            condition = mutable(BOOL)
            before.append(Assign([condition], [loop.condition]))
            body.append(Assign([condition], [loop.condition]))
        return [*before, HostFor(loop.step, count, condition, body)]


def _parallel_steps(statement: Statement) -> int:
    if isinstance(statement, For) and statement.independent and statement.count.op == "constant":
        return max(statement.count.data, 1)
    return 1


def perfect_nest(statement: Statement) -> list[For]:
    """The loop, and the independent loops that are each the whole body of the one before."""
    loops = [statement] if isinstance(statement, For) else []
    while loops and len(loops[-1].body) == 1 and _parallel_steps(loops[-1].body[0]) > 1:
        loops += loops[-1].body  # type: ignore[arg-type]
    return loops


def _in_a_register(value: Expr) -> tuple[Block, Expr]:
    if value.op == "constant":
        return [], value
    register = mutable(INT64)
    return [Assign([register], [scalars.convert(value, INT64)])], register


def copying(move: Move) -> Kernel:
    index, always = loop_index(0, move.target.size), boolean(True)
    store = Store(move.target, index, load(move.source, index, always), always)
    return Kernel((move.target.size,), [store])


def multiplying(product: Product) -> Kernel:
    """The product as a kernel that sums over its last loop."""
    kernel = Kernel((*product.result.shape, product.left.shape[-1]), [])
    *batch, row, column, step = kernel.indices
    term = product.left.read((*batch, row, step)) * product.right.read((*batch, step, column))
    offsets = product.result.offsets((*batch, row, column))
    for offset, part in zip(offsets, scalars.parts(term), strict=True):
        kernel.body.append(Reduce(product.result.buffer, offset, part, boolean(True), "add"))
    return kernel


def _product(product: Product) -> Block:
    kernel = multiplying(product)
    if math.prod(kernel.extents) < _SMALLEST_LIBRARY_PRODUCT:
        return on_a_grid(kernel)
    builder = Builder()
    flipped = [
        not x.is_contiguous and _flipped(x).is_contiguous for x in (product.left, product.right)
    ]
    pairs = zip((product.left, product.right), flipped, strict=True)
    operands = [_flipped(x) if flip else x for x, flip in pairs]

    def multiply(cupy: Any, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        left, right = (x.swapaxes(-1, -2) if f else x for x, f in zip(inputs, flipped, strict=True))
        cupy.matmul(left, right, out=outputs[0])

    emit_library_call(builder, "matmul", multiply, operands, [product.result])
    *copies, call = builder.block
    return [*scheduled(copies), call]


def _flipped(x: Stored) -> Stored:
    shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (x.shape, x.strides))
    return Stored(x.type.with_shape(shape), x.buffer, strides, x.offset)


def by_kept_axes(kernel: Kernel) -> list[tuple[Axes, Block]]:
    """The body in parts to run in turn, in each of which all reductions keep the same axes."""
    parts: dict[Axes, Block] = {}
    for each in kernel.body:
        if isinstance(each, Reduce):
            axes = sorted(index.data[0] for index in walk([each.offset]) if index.op == "index")
            parts.setdefault(tuple(axes), []).append(each)
    ordered = list(parts.items()) or [(tuple(range(len(kernel.extents))), [])]
    # Stores go last, since they may change what the other parts read.
    ordered[-1][1].extend(each for each in kernel.body if not isinstance(each, Reduce))
    return ordered


def on_a_grid(kernel: Kernel) -> Block:
    result: Block = []
    for kept, body in by_kept_axes(kernel):
        grid = _shaped(Kernel(kernel.extents, body), kept)
        result += [grid, *_combining_pieces(grid)]
    return result


def _shaped(kernel: Kernel, kept: Axes) -> Grid:
    """Neighbouring threads take neighbouring elements of memory, where they can."""
    spreads = _spreads(kernel)
    order = sorted(range(len(spreads)), key=spreads.__getitem__, reverse=True)
    reduced = other_axes(len(order), kept)
    kept, reduced = (tuple(sorted(axes, key=order.index)) for axes in (kept, reduced))
    grid = Grid(kernel.extents, kernel.body, kept, reduced)
    results, length = (math.prod(kernel.extents[a] for a in axes) for axes in (kept, reduced))
    grid.lanes = min(BLOCK, _power_of_two(length // 4))
    enough = 4 * results >= _RESIDENT_THREADS
    if order[-1] in kept or (enough and spreads[grid.kept[-1]] == min(spreads)):
        grid.lanes = 1 if enough else min(grid.lanes, BLOCK // min(_WARP, _power_of_two(results)))
        grid.stride = BLOCK // grid.lanes
    wanted = _RESIDENT_THREADS // (results * grid.lanes)
    grid.pieces = max(min(wanted, length // (16 * grid.lanes), _MOST_PIECES), 1)
    return grid


def _power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


def _spreads(kernel: Kernel) -> list[int]:
    """For each loop, how many memory transactions a warp that runs along it needs."""
    offsets = [each.args[0] for each in all_expressions(kernel.body) if each.op == "load"]
    offsets += [x.offset for x in kernel.body if isinstance(x, Write) and not isinstance(x, Reduce)]
    forms = [affine_terms(offset)[0] for offset in offsets]
    return [sum(min(abs(form.get(index, 1)), _WARP) for form in forms) for index in kernel.indices]


def _combining_pieces(grid: Grid) -> Block:
    """Give each piece its own row of results, and return what then combines the rows."""
    if grid.pieces == 1:
        return []
    rows: dict[Buffer, Buffer] = {}
    bodies: dict[int, Block] = {}
    for position, each in enumerate(grid.body):
        if not isinstance(each, Reduce):
            continue
        target, size, always = each.buffer, each.buffer.size, boolean(True)
        if target not in rows:
            rows[target] = Buffer(target.dtype, grid.pieces * size)
            row, column = loop_index(0, grid.pieces), loop_index(1, size)
            partial = load(rows[target], row * size + column, always)
            total = Reduce(target, column, partial, always, each.operation)
            bodies.setdefault(size, []).append(total)
        offset = each.offset + grid.piece * size
        grid.body[position] = dataclasses.replace(each, buffer=rows[target], offset=offset)
    kernels = [Kernel((grid.pieces, size), body) for size, body in bodies.items()]
    return [statement for kernel in kernels for statement in on_a_grid(kernel)]
