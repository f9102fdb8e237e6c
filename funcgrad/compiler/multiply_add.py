"""Joins products and sums into fused multiply-adds.

It is done on the program rather than left to a code generator, so that a value which is
computed in two kernels has the same bits in both.
"""

from __future__ import annotations

from collections import Counter

from funcgrad import primitives as ops
from funcgrad.core.program import Atom, Equation, Program, Var


def with_multiply_adds(program: Program) -> Program:
    uses = Counter(atom for equation in program.equations for atom in equation.inputs)
    uses.update(program.outputs)
    products: dict[Atom, Equation] = {}
    absorbed: set[Atom] = set()
    equations = []
    for equation in program.equations:
        if equation.programs:
            equation = equation.with_programs(*map(with_multiply_adds, equation.programs))
        elif equation.primitive is ops.multiply and equation.outputs[0].type.dtype.kind == "f":
            products[equation.outputs[0]] = equation
        elif equation.primitive in (ops.add, ops.subtract):
            # With a product on both sides neither is fused, so that a*b - b*a stays zero.
            found = [atom for atom in equation.inputs if atom in products]
            if len(found) == 1 and uses[found[0]] == 1:
                absorbed.add(found[0])
                equations += _fused(equation, products[found[0]])
                continue
        equations.append(equation)
    kept = [equation for equation in equations if absorbed.isdisjoint(equation.outputs)]
    return _without_fences(Program(program.inputs, kept, program.outputs))


def _without_fences(program: Program) -> Program:
    """A conversion to the same dtype is there only to keep a product and a sum apart."""
    sources: dict[Atom, Atom] = {}
    equations = []
    for equation in program.equations:
        inputs = [sources.get(atom, atom) for atom in equation.inputs]
        is_conversion = equation.primitive is ops.convert_primitive
        if is_conversion and inputs[0].type == equation.outputs[0].type:
            sources[equation.outputs[0]] = inputs[0]
        else:
            equations.append(equation._replace(inputs=inputs))
    return Program(program.inputs, equations, [sources.get(atom, atom) for atom in program.outputs])


def _fused(total: Equation, product: Equation) -> list[Equation]:
    product_first = total.inputs[0] is product.outputs[0]
    operands = [*product.inputs, total.inputs[int(product_first)]]
    before = []
    if total.primitive is ops.subtract:
        position = 2 if product_first else 0
        opposite = Var(operands[position].type)
        before = [Equation(ops.negative, [operands[position]], [opposite], {}, total.source)]
        operands[position] = opposite
    return [*before, total._replace(primitive=ops.multiply_add, inputs=operands)]
