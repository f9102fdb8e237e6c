"""Draws a program as a graph in SVG: operations in rows, with each body inside its own box."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from html import escape
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from funcgrad.core.program import Atom, Equation, Program

_CHARACTER, _LINE, _PADDING, _GAP = 7.3, 15, 8, 24
_INPUT, _OPERATION, _CONTROL, _OUTPUT = "#dbeafe", "#f3f4f6", "#fef9c3", "#dcfce7"


class _Picture(NamedTuple):
    width: float
    height: float
    markup: str


@dataclasses.dataclass(eq=False)
class _Node:
    picture: _Picture
    row: int
    parents: list[_Node]
    centre: float = 0
    top: float = 0


def program_svg(program: Program) -> str:
    width, height, markup = _graph(program)
    size = f'width="{width + 2 * _PADDING:.0f}" height="{height + 2 * _PADDING:.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="12" '
        f'text-anchor="middle"><rect {size} fill="white"/>{_at(_PADDING, _PADDING, markup)}</svg>'
    )


def _at(left: float, top: float, markup: str) -> str:
    return f'<g transform="translate({left:.1f} {top:.1f})">{markup}</g>'


def _box(
    lines: list[str], colour: str, tip: str = "", bodies: tuple[_Picture, ...] = ()
) -> _Picture:
    inside = sum(body.width + _GAP for body in bodies) - _GAP
    width = max(inside, _CHARACTER * max(map(len, lines))) + 2 * _PADDING
    heading = _LINE * len(lines) + _PADDING
    height = heading + max((body.height + _PADDING for body in bodies), default=0)
    parts = [
        f"<title>{escape(tip)}</title>" if tip else "",
        f'<rect width="{width:.1f}" height="{height}" rx="5" fill="{colour}" stroke="#6b7280"/>',
    ]
    for number, line in enumerate(lines, start=1):
        parts.append(f'<text x="{width / 2:.1f}" y="{number * _LINE}">{escape(line)}</text>')
    left = (width - inside) / 2
    for body in bodies:
        parts.append(_at(left, heading, body.markup))
        left += body.width + _GAP
    return _Picture(width, height, "".join(parts))


def _constant(atom: Atom) -> str:
    return f"constant {atom.type}" if atom.type.shape else f"{atom.value:.6g}"  # type: ignore[union-attr]


def _equation_box(equation: Equation, known: dict[Atom, _Node]) -> _Picture:
    name = str(equation.primitive)
    if not equation.programs and any(atom not in known for atom in equation.inputs):
        operands = ("_" if atom in known else _constant(atom) for atom in equation.inputs)
        name += f"({', '.join(operands)})"
    lines = [name, *(str(variable.type) for variable in equation.outputs)]
    bodies = tuple(map(_graph, equation.programs))
    return _box(lines, _CONTROL if bodies else _OPERATION, str(equation.source), bodies)


def _graph(program: Program) -> _Picture:
    nodes: list[_Node] = []
    makers: dict[Atom, _Node] = {}

    def add(picture: _Picture, operands: list[Atom]) -> _Node:
        parents = list(dict.fromkeys(makers[atom] for atom in operands if atom in makers))
        row = max((parent.row + 1 for parent in parents), default=0)
        nodes.append(_Node(picture, row, [_extended(parent, row) for parent in parents]))
        return nodes[-1]

    def _extended(node: _Node, row: int) -> _Node:
        """An edge that crosses rows gets a point in each, so that it goes around the boxes."""
        chain = chains.setdefault(node, [node])
        while chain[-1].row < row - 1:
            chain.append(_Node(_Picture(0, 0, ""), chain[-1].row + 1, [chain[-1]]))
            nodes.append(chain[-1])
        return chain[row - 1 - node.row]

    chains: dict[_Node, list[_Node]] = {}
    for number, variable in enumerate(program.inputs):
        makers[variable] = add(_box([f"input {number}", str(variable.type)], _INPUT), [])
    for equation in program.equations:
        node = add(_equation_box(equation, makers), list(equation.inputs))
        makers.update(dict.fromkeys(equation.outputs, node))
    for number, atom in enumerate(program.outputs):
        label = str(atom.type) if atom in makers else _constant(atom)
        add(_box([f"result {number}", label], _OUTPUT), [atom])
    return _arranged(nodes)


def _arranged(nodes: list[_Node]) -> _Picture:
    """Centre each row, with its nodes in the order of their parents' mean position."""
    rows: defaultdict[int, list[_Node]] = defaultdict(list)
    for node in nodes:
        rows[node.row].append(node)
    widths = {row: sum(node.picture.width + _GAP for node in rows[row]) - _GAP for row in rows}
    width, top, parts = max(widths.values(), default=0), 0.0, []
    for row in sorted(rows):
        left = (width - widths[row]) / 2
        bottom = top + max(node.picture.height for node in rows[row])
        for node in sorted(rows[row], key=_mean_of_parents):
            node.centre, node.top = left + node.picture.width / 2, top
            parts += [_edge(parent, node) for parent in node.parents]
            parts.append(_at(left, top, node.picture.markup) if node.picture.markup else "")
            left += node.picture.width + _GAP
        top = bottom + _GAP
    return _Picture(width, max(top - _GAP, 0), "".join(parts))


def _mean_of_parents(node: _Node) -> float:
    return sum(parent.centre for parent in node.parents) / max(len(node.parents), 1)


def _edge(start: _Node, end: _Node) -> str:
    bend, middle = end.top - _GAP, end.top - _GAP / 2
    path = (
        f"M{start.centre:.1f} {start.top + start.picture.height} V{bend} "
        f"C{start.centre:.1f} {middle} {end.centre:.1f} {middle} {end.centre:.1f} {end.top}"
    )
    return f'<path d="{path}" fill="none" stroke="#6b7280"/>'
