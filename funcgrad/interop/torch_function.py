"""A function of PyTorch's tensors, and the node that it leaves in autograd's graph."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from funcgrad import primitives as ops
from funcgrad.core import hooks, tree
from funcgrad.core.array import Array, Concrete
from funcgrad.core.backend import placement_of
from funcgrad.core.devices import Resident
from funcgrad.core.entry_points import entry_point
from funcgrad.core.errors import ArgumentError, DeviceError, DTypeError
from funcgrad.core.program import Program
from funcgrad.core.subset import Subset, present
from funcgrad.core.trace import EVALUATION, BatchAxis, current_trace
from funcgrad.core.tree import PyTree
from funcgrad.core.types import SUPPORTED_DTYPES
from funcgrad.interop import torch_rules as rules
from funcgrad.transforms.batching import batch_program
from funcgrad.transforms.calls import compiled_call, placed_call
from funcgrad.transforms.flattening import ShapeDtypeStruct, argument_names
from funcgrad.transforms.jit import Jitted
from funcgrad.transforms.static_arguments import Static, static_parameters
from funcgrad.transforms.wrapping import Function, Wrapper

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in SUPPORTED_DTYPES}
_TRACED = (Tensor, Array, np.ndarray, np.number, np.bool_, float, complex)
MaybeTensors = tuple[Tensor | None, ...]


def _as_array(tensor: Tensor) -> Array:
    """A view for a compiled call to read. It must not outlive that call."""
    plain = tensor.detach().resolve_conj().resolve_neg()
    if not plain.data_ptr():
        # It is empty, or one of the zeros without memory that forward mode makes.
        plain = torch.zeros(plain.shape, dtype=plain.dtype, device=plain.device)
    return hooks.adopt_gpu_array(plain) if plain.is_cuda else Concrete(np.from_dlpack(plain))


def _as_tensor(result: Array) -> Tensor:
    """The tensor takes over the memory, which nothing else may refer to."""
    return torch.from_dlpack(result if isinstance(result, Resident) else result._value)


def _run(program: Program, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    placement = placement_of(program)
    call = compiled_call if placement is None else placed_call(placement)
    return tuple(map(_as_tensor, call(program, *map(_as_array, tensors))))


# A graph names its programs by their ids, and may run at any later time.
_RECORDED: dict[int, Program] = {}


@torch.library.custom_op("funcgrad::run", mutates_args=())
def _run_recorded(program: int, tensors: list[Tensor]) -> list[Tensor]:
    return list(_run(_RECORDED[program], tensors))


def _run_visibly(program: Program, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """`torch.func.linearize` records only operators, and takes all other results for constants."""
    if any(isinstance(tensor, FakeTensor) for tensor in tensors):
        raise ArgumentError(
            "A function made by to_torch was given fake tensors, as torch.export makes.",
            fix="Keep it outside the exported model, and save it with funcgrad.export.",
        )
    recorder = sys.modules.get("torch.fx.experimental.proxy_tensor")
    if recorder is None or recorder.get_proxy_mode() is None:
        return _run(program, tensors)
    _RECORDED[id(program)] = program
    return tuple(_run_recorded(id(program), list(tensors)))


@dataclasses.dataclass(frozen=True)
class _CallPlan:
    """A call means what `program` means, and is differentiated and batched as that.

    `variant` is what runs. It may take residuals after the inputs, or give them after the results,
    in which case they are for the gradient in the `active` inputs.
    """

    program: Program
    variant: Program
    active: Subset | None = None


def _apply(program: Program, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if not program.outputs:
        return _run_visibly(program, tensors)
    plan = _CallPlan(program, program)
    active = Subset(tensor.requires_grad for tensor in tensors)
    if torch.is_grad_enabled() and any(active):
        plan = _CallPlan(program, rules.linearization(program, active).forward, active)
    return FuncgradFunction.apply(plan, *tensors)[: len(program.outputs)]


class FuncgradFunction(torch.autograd.Function):
    """A `_CallPlan` comes first. Residuals are results that autograd takes for constants."""

    @staticmethod
    def forward(plan: _CallPlan, *tensors: Tensor) -> tuple[Tensor, ...]:
        return _run_visibly(plan.variant, tensors)

    @staticmethod
    def setup_context(context: Any, operands: tuple[Any, ...], outputs: Sequence[Tensor]) -> None:
        plan, *tensors = operands
        program = context.program = plan.program
        inputs, count = tensors[: len(program.inputs)], len(program.outputs)
        results, residuals = outputs[:count], outputs[count:]
        # The rule for vmap gives no residuals.
        context.active = plan.active if len(outputs) == len(plan.variant.outputs) else None
        context.residuals_taken, context.residuals_given = (
            len(tensors) - len(inputs),
            len(residuals),
        )
        context.mark_non_differentiable(*rules.inexact_results(program).rest(results), *residuals)
        # A result that is not used then adds nothing, even where its slope is infinite.
        context.set_materialize_grads(False)
        context.save_for_backward(*inputs, *residuals)
        context.save_for_forward(*inputs)

    @staticmethod
    def backward(context: Any, *incoming: Tensor | None) -> MaybeTensors:
        program, saved = context.program, context.saved_tensors
        inputs, residuals = saved[: len(program.inputs)], saved[len(program.inputs) :]
        incoming = incoming[: len(program.outputs)]
        active = Subset(context.needs_input_grad[1 : 1 + len(inputs)])
        arriving, operands = Subset.present(incoming), [*inputs, *present(incoming)]
        if not any(arriving) or not any(active):
            return (None,) * len(context.needs_input_grad)
        gradient = rules.gradient_program(program, active, arriving)
        if active == context.active:
            plan = _CallPlan(gradient, rules.backward_program(program, active, arriving))
            gradients = FuncgradFunction.apply(plan, *operands, *residuals)
        else:
            gradients = _apply(gradient, operands)
        moved = [each.to(x.device) for each, x in zip(gradients, active.pick(inputs), strict=True)]
        return None, *active.spread(moved), *[None] * context.residuals_taken

    @staticmethod
    def jvp(context: Any, _: None, *tangents: Tensor | None) -> MaybeTensors:
        program = context.program
        inputs = context.saved_tensors[: len(program.inputs)]
        tangents = tangents[: len(inputs)]
        derived = rules.tangent_program(program, Subset.present(tangents))
        changes = _apply(derived, [*inputs, *present(tangents)])
        return *rules.inexact_results(program).spread(changes), *[None] * context.residuals_given

    @staticmethod
    def vmap(
        info: Any, in_dims: tuple[int | None, ...], plan: _CallPlan, *tensors: Tensor
    ) -> tuple[tuple[Tensor, ...], tuple[int | None, ...]]:
        axes = in_dims[1 : 1 + len(plan.program.inputs)]
        pairs = zip(tensors, axes, strict=False)
        inputs = [x if axis is None else x.movedim(axis, 0) for x, axis in pairs]
        batch = BatchAxis(None, info.batch_size)
        program, batched = batch_program(plan.program, batch, Subset.present(axes))
        return _apply(program, inputs), tuple(0 if flag else None for flag in batched)


def _with_statics_opened(function: Function) -> Function:
    def is_static(node: object) -> bool:
        return isinstance(node, Static)

    @functools.wraps(function, updated=())
    def opened(*args: PyTree, **kwargs: PyTree) -> PyTree:
        args, kwargs = tree.tree_map(
            lambda x: x.value if is_static(x) else x, (args, kwargs), is_leaf=is_static
        )
        return function(*args, **kwargs)

    return opened


def _marked(argument: PyTree, name: int | str) -> PyTree:
    """The argument with nothing for leaves but what is traced."""

    def mark(leaf: object) -> PyTree:
        if isinstance(leaf, torch.nn.ParameterDict):
            return _marked(dict(leaf.items()), name)
        if isinstance(leaf, torch.nn.ParameterList):
            return _marked(list(leaf), name)
        if isinstance(leaf, torch.nn.Module):
            raise ArgumentError(
                f"The argument {name!r} holds a PyTorch module, which funcgrad cannot trace.",
                fix="Pass its parameters, as in dict(module.named_parameters()), and compute with "
                "funcgrad.numpy.",
            )
        return leaf if isinstance(leaf, _TRACED) else Static(leaf, name)

    return tree.tree_map(mark, argument)


def _described(leaf: object, name: Callable[[], str]) -> object:
    """What stands for a leaf while the function is traced."""
    if not isinstance(leaf, Tensor):
        return leaf
    if leaf.dtype not in _DTYPES:
        raise DTypeError(
            f"The argument {name()} is of {leaf.dtype}, which funcgrad does not have.",
            fix="Convert it with .float(). Gradients pass through that.",
        )
    if leaf.layout != torch.strided or leaf.is_nested:
        raise ArgumentError(
            f"The argument {name()} is a sparse or nested tensor.",
            fix="Pass its values and indices as dense tensors.",
        )
    if not (leaf.is_cpu or leaf.is_cuda):
        raise DeviceError(
            f"The argument {name()} is on the device {leaf.device}.", fix="Move it with .cpu()."
        )
    return ShapeDtypeStruct(leaf.shape, _DTYPES[leaf.dtype])


def _own_tensor(leaf: object) -> Tensor:
    """Anything but a tensor is copied, since autograd would not notice a later change to it."""
    return leaf if isinstance(leaf, Tensor) else torch.from_dlpack(ops.as_array(leaf))


class TorchFunction(Wrapper):
    """What `to_torch` returns."""

    def __init__(self, function: Function, numbers: tuple[int, ...], names: tuple[str, ...]):
        super().__init__(function, numbers, names)
        numbered, named = static_parameters(function, numbers, names)
        self._static = numbered | named
        self._jitted = Jitted(_with_statics_opened(function))

    def __repr__(self) -> str:
        return f"to_torch({self.__wrapped__!r})"

    def __call__(self, /, *args: PyTree, **kwargs: PyTree) -> PyTree:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._call)(args, kwargs)
        return self._call(args, kwargs)

    @entry_point
    def _call(self, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]) -> PyTree:
        if current_trace() is not EVALUATION:
            raise ArgumentError(
                "A function made by to_torch was called inside one of funcgrad's transforms.",
                fix="Call the original function there, and apply to_torch last.",
            )
        leaves, treedef = tree.flatten(self._marked_arguments(args, kwargs))

        def name(position: int) -> str:
            return argument_names(self.__wrapped__, treedef)[position]

        examples = [_described(x, functools.partial(name, n)) for n, x in enumerate(leaves)]
        args, kwargs = tree.unflatten(treedef, examples)
        # The backward pass uses this program, whatever becomes of the function's globals.
        traced = self._jitted.traced_for(*args, **kwargs)
        tensors = [_own_tensor(leaf) for leaf in (*traced.captured, *leaves)]
        return traced.result.treedef.unflatten(_apply(traced.program, tensors))

    def _marked_arguments(self, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]) -> PyTree:
        def marked(argument: PyTree, name: int | str, *aliases: int) -> PyTree:
            is_traced = self._static.isdisjoint([name, *aliases])
            return _marked(argument, name) if is_traced else Static(argument, name)

        positional = tuple(marked(x, n, n - len(args)) for n, x in enumerate(args))
        return positional, {name: marked(x, name) for name, x in kwargs.items()}
