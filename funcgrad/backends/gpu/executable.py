"""A program loaded on a GPU, and the calls into it."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from funcgrad.backends.gpu import driver
from funcgrad.backends.gpu.planning import Plan, plan_routine
from funcgrad.backends.gpu.routing import routed
from funcgrad.backends.gpu.steps import Run
from funcgrad.compiler.fingerprint import fingerprint, parameter_text
from funcgrad.compiler.lowering import lower_program
from funcgrad.compiler.simplifier import simplify
from funcgrad.core.array import Array, Concrete
from funcgrad.core.backend import placement_of
from funcgrad.core.devices import Device, Resident, device_for
from funcgrad.core.program import Program, cached_on_program
from funcgrad.core.source import user_source
from funcgrad.core.staging import stage_closed
from funcgrad.core.trace import Params, Primitive
from funcgrad.core.types import NDArray
from funcgrad.loopir.expression import expression_scope
from funcgrad.transforms.calls import compiled_call

# Operations and loops outside jit find their code here. Compiled functions hold on to their own.
_MOST_RECENT = 1024
_recent: OrderedDict[Hashable, Any] = OrderedDict()


def _remembered(key: Hashable, make: Callable[[], Any]) -> Any:
    found = _recent[key] = _recent.pop(key, None) or make()
    if len(_recent) > _MOST_RECENT:
        _recent.popitem(last=False)
    return found


def _planned(simplified: Program) -> Plan:
    with expression_scope():
        return plan_routine(lower_program(simplified))


def program_text(program: Program) -> str:
    return _planned(simplify(routed(program), True)[0]).source


class _Loaded:
    """A plan with its kernels and tables on the current device."""

    def __init__(self, simplified: Program, device: Device):
        self.plan = plan = _planned(simplified)
        self.kernels = functools.cache(
            lambda name: driver.load_module(plan.source, device).get_function(name)
        )
        self.tables = {
            memory: driver.upload(memory.contents)
            for memory in plan.memory
            if memory.contents is not None
        }


class Executable:
    def __init__(self, program: Program, embed_numbers: bool, device: Device):
        self.device = device
        self._output_types = program.output_types
        with driver.selected(device):
            # It is kept because a callback lives only as long as its constant in this program.
            self._routed = routed(program)
            simplified, constants = simplify(self._routed, embed_numbers)
            digest, sources = fingerprint(simplified)
            self._code = _remembered(
                (digest, *sources, device), lambda: _Loaded(simplified, device)
            )
            self._constants = list(map(driver.upload, constants))

    def __call__(self, operands: Sequence[Array]) -> list[Array]:
        cupy, code, plan = driver.load_cupy(), self._code, self._code.plan
        with cupy.cuda.Device(self.device.id):
            results = [cupy.empty(*type) for type in self._output_types]
            memory = [driver.moved(x, self.device).memory for x in operands]
            memory += self._constants + results
            memory += [
                code.tables[each]
                if each in code.tables
                else cupy.empty(each.padded_bytes, np.uint8)
                for each in plan.memory[len(memory) :]
            ]
            state = cupy.zeros(plan.state_size, np.int64)
            run = Run(cupy, code.kernels, memory, state, plan.failures)
            run.perform(plan.steps)
            run.check()
        return list(map(Resident, results))


_executable_for = cached_on_program(Executable)


def run_program(program: Program, operands: Sequence[Array], device: Device) -> list[Array]:
    return _executable_for(program, True, device)(operands)


def run_primitive(
    primitive: Primitive, operands: Sequence[Array], params: Params, device: Device
) -> list[Array]:
    """One operation outside jit, as a program of its own."""
    if primitive is compiled_call:
        return run_program(params["programs"][0], operands, device)
    types = tuple(x.type for x in operands)

    def make() -> Executable:
        program = stage_closed(lambda *xs: primitive.bind_all(*xs, **params), types)
        return Executable(program, False, device)

    if "programs" in params or primitive.effects(params):
        return make()(operands)
    line = user_source() if primitive.fallible else None
    key = primitive, types, parameter_text(list(params.items())), line, device
    return _remembered(key, make)(operands)


class HostExecutable:
    """For callers with ndarrays, such as a loop over host arrays whose body asks for a GPU."""

    def __init__(self, program: Program, embed_numbers: bool):
        device = device_for([], placement_of(program))
        self._executable = _executable_for(program, embed_numbers, device)

    def __call__(self, arguments: Sequence[NDArray]) -> list[NDArray]:
        return [x.memory.get() for x in self._executable(list(map(Concrete, arguments)))]

    def direct_call(self, weak_arguments: Sequence[bool], weak_results: Sequence[bool]) -> NoReturn:
        raise AssertionError("Only calls on the CPU get a shortcut.")
