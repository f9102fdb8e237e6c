"""The statement for a large matrix product, which each back end carries out in its own way."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from funcgrad.loopir.expression import Expr
from funcgrad.loopir.statements import Buffer, Resource, Statement
from funcgrad.loopir.values import Stored


@dataclass(eq=False)
class Product(Statement):
    """result = left @ right, over any leading axes.

    The result is a whole row-major buffer. Each operand's matrices are row- or column-major.
    """

    left: Stored
    right: Stored
    result: Stored

    def expressions(self) -> Sequence[Expr]:
        return self.left.offset, self.right.offset

    def buffers_read(self) -> Iterable[Buffer]:
        return self.left.buffer, self.right.buffer

    def targets(self) -> Iterable[Resource]:
        return (self.result.buffer,)
