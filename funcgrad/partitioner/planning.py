"""The forward pass, which gives each value of a program its home."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from funcgrad import primitives as ops
from funcgrad.core.array import Array, Concrete
from funcgrad.core.boxes import Box, Spread, even_spread, run
from funcgrad.core.errors import DeviceError
from funcgrad.core.mesh import Mesh, NamedSharding, Open, PartitionSpec, Splits
from funcgrad.core.program import Equation, Literal, Program
from funcgrad.core.staging import stage_with_note
from funcgrad.core.trace import COMPILER_ONLY
from funcgrad.core.types import ArrayType
from funcgrad.partitioner.control import BranchNode, LoopNode
from funcgrad.partitioner.graph import GatherWarner, GraphNode, Quantity, Recipe, ShardGraph, Traits
from funcgrad.partitioner.operations import OperationNode, undivided
from funcgrad.partitioner.spreads import balanced, chosen_work, refined
from funcgrad.primitives.partitions.base import Partition
from funcgrad.transforms.control.loop import LoopPrimitive, body_and_form


def meshes_fit(first: Mesh, second: Mesh) -> bool:
    """Whether they are the same shards, perhaps in other shapes and with other names."""
    return len({(each.size, each.device, each.local_shards) for each in (first, second)}) == 1


def check_meshes_fit(first: Mesh, second: Mesh) -> None:
    if not meshes_fit(first, second):
        raise DeviceError(
            f"The operands are on different meshes: {first} on {first.device}, and {second} on "
            f"{second.device}.",
            fix="Move them to one mesh with fg.device_put(x, sharding), outside jit.",
        )


def sharding_with(mesh: Mesh, splits: Splits) -> NamedSharding:
    entries = (x if isinstance(x, Open) or x[1:] else next(iter(x), None) for x in splits)
    return NamedSharding(mesh, PartitionSpec(*entries))


class ForwardPlanner:
    def __init__(self, mesh: Mesh):
        self._mesh, self.warn = mesh, GatherWarner()
        self._graphs: dict[tuple[Program, tuple[Traits, ...]], ShardGraph] = {}

    def graph(self, program: Program, traits: tuple[Traits, ...]) -> ShardGraph:
        if (program, traits) not in self._graphs:
            inputs, nodes = list(map(Quantity, program.input_types, traits)), list[GraphNode]()
            outputs = self._visit(program, inputs, nodes)
            self._graphs[program, traits] = ShardGraph(inputs, nodes, outputs)
        return self._graphs[program, traits]

    def _visit(
        self, program: Program, inputs: Sequence[Quantity], nodes: list[GraphNode]
    ) -> list[Quantity]:
        def step(equation: Equation, operands: list[Quantity]) -> list[Quantity]:
            types = [variable.type for variable in equation.outputs]
            if not equation.effects and not any(type.size for type in types):
                return [_constant(Literal(np.zeros(*type))) for type in types]
            node = self._node(equation, operands)
            if (
                isinstance(node, OperationNode)
                and equation.primitive is not ops.constraint_primitive
            ):
                gathered = node.gathered_operand()
                if (gathered or node.checks_much) and (
                    expansion := _expansion(equation)
                ) is not None:
                    return self._visit(expansion, operands, nodes)
                if gathered is not None:
                    node.gathers = {equation.source: _reason(equation, gathered.type)}
            nodes.append(node)
            return node.results

        return program.interpret(inputs, step, _constant)

    def _node(self, equation: Equation, operands: Sequence[Quantity]) -> GraphNode:
        mesh, primitive = self._mesh, equation.primitive
        is_loop = isinstance(primitive, LoopPrimitive)
        types = [atom.type for atom in (*equation.inputs, *equation.outputs)]
        rule = primitive.partition(*types[: len(operands)], **equation.params)
        if is_loop and body_and_form(equation.params)[1].max_steps != 0:
            if rule is None or not _can_divide_steps(equation, operands):
                return LoopNode(equation, operands, mesh, self.graph)
        elif equation.programs and not is_loop:
            return BranchNode(equation, operands, mesh, self.graph, self.warn)
        if rule is None or not all(type.size for type in types):
            rule = undivided(equation)
        if primitive is ops.constraint_primitive:
            return self._constraint(equation, rule, *operands)
        if rule.index_operands and any(x.home for x in operands):
            recipes = (operands[position].traits.recipe for position in rule.index_operands)
            rule = rule.knowing([recipe and recipe.value() for recipe in recipes])
        work = chosen_work(rule, operands, mesh)
        if work is not None and work.is_everywhere and rule.is_cheap:
            work = None
        return OperationNode(equation, rule, operands, work, mesh)

    def _constraint(self, equation: Equation, rule: Partition, x: Quantity) -> OperationNode:
        mesh, splits = equation.params["mesh"] or self._mesh, equation.params["splits"]
        check_meshes_fit(self._mesh, mesh)
        sharding, shape = sharding_with(mesh, splits), x.type.shape
        work = even_spread(mesh, splits, shape)
        is_open = [isinstance(each, Open) for each in splits]
        if x.home is not None and any(is_open):
            work = refined(work, _only_along(x.home, is_open, mesh))
        node = OperationNode(equation, rule, [x], work, self._mesh)
        node.results[0].sharding = None if any(is_open) else sharding
        return node


def _only_along(home: Spread, flags: Sequence[bool], mesh: Mesh) -> Spread:
    def widened(box: Box) -> Box:
        triples = zip(box, flags, home.shape, strict=True)
        return tuple(own if flag else run(0, extent) for own, flag, extent in triples)

    spread = home.mapped(home.shape, widened)
    return balanced(spread, mesh) if None in spread.boxes else spread


def _constant(literal: Literal) -> Quantity:
    array = Concrete(literal.value)
    return Quantity(literal.type, Traits(None, literal.type.size, Recipe(array)), array)


def _can_divide_steps(equation: Equation, operands: Sequence[Quantity]) -> bool:
    """A map follows its split rows. If nothing is split, it runs where its results are needed."""
    if not any(x.home for x in operands):
        may_fail = any(x.primitive.fallible for x in equation.programs[0].all_equations())
        return not may_fail and not equation.primitive.mesh(equation.params)
    sequences = body_and_form(equation.params)[1].parts(operands).sequences
    return any(x.home and len(x.home.cuts[0]) > 1 for x in sequences)


def _expansion(equation: Equation) -> Program | None:
    primitive = equation.primitive

    def expanded(*operands: Array) -> tuple[list[Array], bool]:
        results = primitive.expand_on_shards(*operands, **equation.params)
        return ([], False) if results is None else (primitive.listed(results), True)

    program, exists = stage_with_note(expanded, [atom.type for atom in equation.inputs])
    return program if exists else None


def _reason(equation: Equation, type: ArrayType) -> str:
    primitive, failure = equation.primitive, f"cannot work on a {type} that is split in this way."
    if primitive.lacks is COMPILER_ONLY:
        return f"This operation {failure}"
    if why := primitive.lacks.get("partition"):
        return f"{why} It {failure}"
    return f"{primitive.library_routine(equation.params) or primitive} {failure}"
