"""Writes one CUDA kernel: a grid over a loop nest, an ensemble, or a single thread."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from funcgrad.backends.gpu import routines
from funcgrad.backends.gpu.expressions import Code, literal, operate, unsigned_word
from funcgrad.backends.gpu.schedule import (
    BLOCK,
    Ensemble,
    Grid,
    by_kept_axes,
    copying,
    multiplying,
    perfect_nest,
)
from funcgrad.backends.gpu.unit import Memory, Unit
from funcgrad.core.types import DType, other_axes
from funcgrad.loopir.expression import Expr, is_constant
from funcgrad.loopir.products import Product
from funcgrad.loopir.statements import (
    Assign,
    Block,
    Buffer,
    Call,
    Check,
    For,
    Kernel,
    Move,
    Reduce,
    Scatter,
    Statement,
    Switch,
    Write,
    identity,
    writes,
)

_MOST_BLOCKS = 1 << 20
# From this many iterations on, each thread takes several, so that more loads are in flight.
_LONG_KERNEL, _ITERATIONS_FOR_A_THREAD = 1 << 21, 4
# A thread adds this many values plainly. A longer sum keeps its rounding errors.
_LONGEST_PLAIN_SUM = 32
# Small blocks spread even a modest ensemble over all multiprocessors.
_ENSEMBLE_BLOCK = 64
# Local memory is reserved for every thread that the GPU can hold, so more goes in a workspace.
_LARGEST_LOCAL_MEMORY, _LARGEST_WORKSPACE = 2048, 1 << 30
_NATIVE_SUMS = {"float32": "float32", "float64": "float64", "int64": "uint64", "uint64": "uint64"}


class Shape(NamedTuple):
    blocks: int
    threads: int


def _combiner(operation: str, dtype: DType) -> str:
    result = "y" if operation == "set" else operate(operation, dtype, "x", "y")
    return f"[]({dtype} x, {dtype} y) -> {dtype} {{ return {result}; }}"


def _counter_type(count: int) -> str:
    return "uint32" if count < 2**31 else "uint64"


class KernelWriter:
    """Attributes:
    parameters: the memory that the kernel takes, after the state, with its name there.
    swapped: the parameters that it may exchange with each other.
    """

    def __init__(self, unit: Unit, block: Block):
        self.unit = unit
        self.block = block
        self.code = Code(self._name, unit.functions)
        self.parameters: dict[Memory, str] = {}
        self.swapped: dict[Memory, None] = {}
        self._private: dict[Memory, str] = {}
        self._registers: dict[Expr, str] = {}
        self._indices: dict[Hashable, str] = {}
        self._on_grid = isinstance(block[0], Grid)
        match block:
            case [Grid() as grid]:
                self.shape = self._reducing(grid) if grid.reduced else self._mapping(grid)
            case [Ensemble() as loop]:
                self.shape = self._ensemble(loop)
            case _:
                self.shape = self._single_thread()

    def text(self) -> str:
        """The kernel, from its parameter list on."""
        # No two parameters overlap unless both are only read.
        pointer = "*" if self.swapped else "* __restrict__"
        written = {self.unit.memory(x) for x in writes(self.block) if isinstance(x, Buffer)}
        parameters = [
            f"{'const ' * (self._on_grid and memory not in written)}{memory.dtype}{pointer} {name}"
            for memory, name in self.parameters.items()
        ]
        shared, lines = self.unit.shared_registers(self.block), []
        for register, name in self._registers.items():
            word = f"state[{self.unit.word(register)}]" if register in shared else "0"
            lines.append(f"  {register.dtype} {name} = bits_as<{register.dtype}>({word});")
        header = f"({', '.join(['int64* state', *parameters])}) {{"
        return "\n".join([header, *lines, *self.code.lines, "}"])

    def _name(self, resource: Expr | Buffer) -> str:
        if isinstance(resource, Buffer):
            memory = self.unit.memory(resource)
            return self._private.get(memory) or self._parameter(memory)
        if resource.op == "index":
            return self._indices[resource]
        return self._registers.setdefault(resource, f"r{len(self._registers)}")

    def _parameter(self, memory: Memory) -> str:
        return self.parameters.setdefault(memory, f"a{len(self.parameters)}")

    def _unravel(self, flat: str, indices: Sequence[Expr]) -> None:
        """Define the indices, of which the last varies fastest, from one flat position."""
        extents = [index.high + 1 for index in indices]
        for position, index in enumerate(indices):
            behind = math.prod(extents[position + 1 :])
            value = f"{flat} / {behind}" if behind > 1 else flat
            value += f" % {extents[position]}" if position else ""
            if index.op == "index":
                self._indices[index] = self.code.fresh("i")
                self.code.emit(f"const int64 {self._indices[index]} = {value};")
            else:
                self.code.emit(f"{self._name(index)} = {value};")

    @contextmanager
    def _over(self, indices: Sequence[Expr], start: str = "0", step: int = 1) -> Iterator[None]:
        count, flat = math.prod(index.high + 1 for index in indices), self.code.fresh("n")
        header = (
            f"for ({_counter_type(count)} {flat} = {start}; {flat} < {count}; {flat} += {step})"
        )
        with self.code.block(header):
            self._unravel(flat, indices)
            yield

    def _mapping(self, grid: Grid) -> Shape:
        count, indices = math.prod(grid.extents), grid.indices
        each = _ITERATIONS_FOR_A_THREAD if count >= _LONG_KERNEL else 1
        blocks = min(math.ceil(count / (BLOCK * each)), _MOST_BLOCKS)
        if each > 1:
            self.code.emit(f"#pragma unroll {each}")
        kept = [indices[axis] for axis in grid.kept]
        with self._over(kept, "blockIdx.x * BLOCK + threadIdx.x", blocks * BLOCK):
            self._iteration(grid.body, {})
        return Shape(blocks, BLOCK)

    def _reducing(self, grid: Grid) -> Shape:
        code, indices, rows = self.code, grid.indices, BLOCK // grid.lanes
        count = math.prod(grid.extents[axis] for axis in grid.kept)
        groups = math.ceil(count / rows)
        row = f"threadIdx.x / {grid.lanes}" if grid.stride == 1 else f"threadIdx.x % {rows}"
        code.emit(f"const uint32 lane = threadIdx.x / {grid.stride} % {grid.lanes};")
        code.emit(f"const uint32 piece = blockIdx.x / {groups};")
        type = _counter_type(count)
        code.emit(f"const {type} result = ({type})(blockIdx.x % {groups}) * {rows} + {row};")
        self._indices[grid.piece] = "(int64)piece"
        self._unravel("result", [indices[axis] for axis in grid.kept])
        reduced, step = [indices[axis] for axis in grid.reduced], grid.lanes * grid.pieces
        totals = self._start_totals(grid.body, math.prod(grid.extents) // (count * step))
        start = f"piece * {grid.lanes} + lane"
        with code.block(f"if (result < {count})"), self._over(reduced, start, step):
            self._iteration(grid.body, totals)
        results = {reduction: total.value for reduction, total in totals.items()}
        for reduction in totals if grid.lanes > 1 else ():
            dtype, name = reduction.buffer.dtype, code.fresh("t")
            arguments = f"{results[reduction]}, {_combiner(reduction.operation, dtype)}"
            code.emit(f"const {dtype} {name} = across<{grid.lanes}, {grid.stride}>({arguments});")
            results[reduction] = name
        with code.block(f"if (lane == 0 && result < {count})"):
            self._store_totals(results)
        return Shape(groups * grid.pieces, BLOCK)

    def _start_totals(self, body: Block, length: int) -> dict[Reduce, _Total]:
        reductions = [each for each in body if isinstance(each, Reduce)]
        return {each: _Total(self.code, each, length) for each in reductions}

    def _store_totals(self, results: dict[Reduce, str]) -> None:
        for reduction, result in results.items():
            self._write(reduction, self.code.evaluate([reduction.offset, reduction.guard]), result)

    def _iteration(self, body: Block, totals: dict[Reduce, _Total]) -> None:
        """All that an iteration reads is computed before anything is written."""
        roots = [[x.value] if x in totals else x.expressions() for x in body]
        known = self.code.evaluate([root for each in roots for root in each])
        for check in (each for each in body if isinstance(each, Check)):
            with self.code.block(f"if (!{known[check.condition]})"):
                self.code.emit(f"fail(state, {self.unit.failure(check)}, {known[check.culprit]});")
                # A grid's threads must all reach its barriers, and its accesses are guarded.
                if not self._on_grid:
                    self.code.emit("return;")
        for write in (each for each in body if isinstance(each, Write)):
            if isinstance(write, Reduce) and write in totals:
                totals[write].add(known[write.value])
            else:
                self._write(write, known, known[write.value])

    def _write(self, write: Write, known: dict[Expr, str], value: str) -> None:
        element, dtype = f"{self._name(write.buffer)}[{known[write.offset]}]", write.buffer.dtype
        if not isinstance(write, Scatter) or write.operation == "set":
            line = f"{element} = {value};"
        elif not self._on_grid:
            line = f"{element} = {operate(write.operation, dtype, element, value)};"
        elif write.operation == "add" and dtype.name in _NATIVE_SUMS:
            type = _NATIVE_SUMS[dtype.name]
            line = f"atomicAdd(({type}*)&{element}, ({type}){value});"
        else:
            combine = _combiner(write.operation, dtype)
            line = f"atomic_update<{unsigned_word(dtype)}>(&{element}, {value}, {combine});"
        self.code.emit(
            line if is_constant(write.guard, True) else f"if ({known[write.guard]}) {line}"
        )

    def _single_thread(self) -> Shape:
        # After a failure a loop might never end.
        self.code.emit("if (state[0]) return;")
        self._statements(self.block)
        shared = self.unit.shared_registers(self.block)
        for register in writes(self.block):
            if isinstance(register, Expr) and register in shared:
                word = self.unit.word(register)
                self.code.emit(f"state[{word}] = bits_as<int64>({self._name(register)});")
        for memory in self.swapped:
            self.code.emit(f"state[{self.unit.word(memory)}] = (int64){self.parameters[memory]};")
        return Shape(1, 1)

    def _ensemble(self, loop: Ensemble) -> Shape:
        nest, thread = perfect_nest(loop), f"(blockIdx.x * {_ENSEMBLE_BLOCK} + threadIdx.x)"
        own = dict.fromkeys(map(self.unit.memory, self.unit.plan.local_to(loop)))
        nbytes = sum(memory.padded_bytes for memory in own)
        count, most = math.prod(each.count.data for each in nest), _MOST_BLOCKS
        if nbytes > _LARGEST_LOCAL_MEMORY:
            most = max(_LARGEST_WORKSPACE // (nbytes * _ENSEMBLE_BLOCK), 1)
        threads = min(count, _ENSEMBLE_BLOCK)
        blocks = min(math.ceil(count / threads), most)
        self.code.emit("if (state[0]) return;")
        for memory in own:
            name = self._private[memory] = self.code.fresh("p")
            size = memory.padded_bytes // memory.dtype.itemsize
            if nbytes > _LARGEST_LOCAL_MEMORY:
                rows = self._parameter(Memory(memory.dtype, blocks * threads * memory.padded_bytes))
                self.code.emit(f"{memory.dtype}* {name} = {rows} + (uint64){thread} * {size};")
            else:
                self.code.emit(f"{memory.dtype} {name}_local[{size}], *{name} = {name}_local;")
        with self._over([each.step for each in nest], thread, blocks * threads):
            self._statements(nest[-1].body)
        return Shape(blocks, threads)

    def _statements(self, block: Block) -> None:
        for statement in block:
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        match statement:
            case Assign():
                known = self.code.evaluate(statement.values)
                for register, value in zip(statement.registers, statement.values, strict=True):
                    self.code.emit(f"{self._name(register)} = {known[value]};")
            case Kernel():
                self._nest(statement)
            case Product():
                self._nest(multiplying(statement))
            case Write() | Check():
                self._iteration([statement], {})
            case For():
                self._loop(statement)
            case Switch():
                self._switch(statement)
            case Move():
                self._move(statement)
            case Call():
                self.code.emit(routines.call_text(self.code, statement))
            case _:
                raise AssertionError(statement)

    def _nest(self, kernel: Kernel) -> None:
        indices = kernel.indices
        for kept, body in by_kept_axes(kernel):
            reduced = [indices[axis] for axis in other_axes(len(indices), kept)]
            with self._in_turn([indices[axis] for axis in kept]):
                totals = self._start_totals(body, math.prod(each.high + 1 for each in reduced))
                with self._in_turn(reduced):
                    self._iteration(body, totals)
                self._store_totals({each: total.value for each, total in totals.items()})

    def _in_turn(self, indices: Sequence[Expr]) -> ExitStack:
        loops = ExitStack()
        for index in indices:
            if not isinstance(self.block[0], Ensemble):
                # Unrolling pays by keeping private arrays in registers, and is slow to compile.
                self.code.emit("#pragma unroll 1")
            loops.enter_context(self._over([index]))
        return loops

    def _loop(self, loop: For) -> None:
        count, step = self.code.value(loop.count), self._name(loop.step)
        with self.code.block(f"for ({step} = 0; {step} < {count}; {step}++)"):
            if not is_constant(loop.condition, True):
                self.code.emit(f"if (!{self.code.value(loop.condition)}) break;")
            self._statements(loop.body)

    def _switch(self, switch: Switch) -> None:
        index, last = self.code.value(switch.index), len(switch.branches) - 1
        for number, branch in enumerate(switch.branches):
            test = "" if number == last else f"if ({index} == {number})"
            with self.code.block(f"{'else ' * bool(number)}{test}".strip()):
                self._statements(branch)

    def _move(self, move: Move) -> None:
        pair = [self.unit.memory(move.target), self.unit.memory(move.source)]
        is_own = [memory in self._private for memory in pair]
        may_swap = all(is_own) or not isinstance(self.block[0], Ensemble)
        if move not in self.unit.plan.swaps or not may_swap:
            self._nest(copying(move))
            return
        target, source = self._name(move.target), self._name(move.source)
        self.code.emit(f"{{ auto old = {target}; {target} = {source}; {source} = old; }}")
        self.swapped.update({} if all(is_own) else dict.fromkeys(pair))


class _Total:
    """The running result of a reduction in one thread, which sees about `length` values."""

    def __init__(self, code: Code, reduction: Reduce, length: int):
        self._code, self._name = code, code.fresh("t")
        self._operation, self._dtype = reduction.operation, reduction.buffer.dtype
        is_sum = self._operation == "add" and self._dtype.kind == "f"
        self._keeps_errors = is_sum and length > _LONGEST_PLAIN_SUM
        self.value = f"{self._name}.value()" if self._keeps_errors else self._name
        if self._keeps_errors:
            code.emit(f"Sum<{self._dtype}> {self._name};")
        else:
            start = literal(identity(self._operation, self._dtype), self._dtype)
            code.emit(f"{self._dtype} {self._name} = {start};")

    def add(self, term: str) -> None:
        name, combined = self._name, operate(self._operation, self._dtype, self._name, term)
        self._code.emit(f"{name}.add({term});" if self._keeps_errors else f"{name} = {combined};")
