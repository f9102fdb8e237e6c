"""Evaluates expressions."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Sequence

from funcgrad.common.pausing import is_breakpoint
from funcgrad.core.source import Source, is_library_file, replayed_source
from funcgrad.frontend import integers, iteration, objects, operators, prelude
from funcgrad.frontend.attempt import Value, attempt, born, refuse
from funcgrad.frontend.branches import branch, for_each_option
from funcgrad.frontend.breakpoints import stop_at
from funcgrad.frontend.definitions import Comprehension, as_function, definition_of
from funcgrad.frontend.integers import Flag
from funcgrad.frontend.kinds import Either, Handler, PartialCall
from funcgrad.frontend.scopes import NameScope, UserFunction
from funcgrad.frontend.slots import UNBOUND
from funcgrad.frontend.syntax import FunctionNode

OPERATORS: dict[type[ast.AST], Callable[..., Value]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_CONVERSIONS = {-1: lambda x: x, ord("s"): str, ord("r"): repr, ord("a"): ascii}


def _ones_in(number: Value) -> Value:
    if operators.holds_unknowns(number):
        return attempt().call(prelude.bit_count, number)
    return bin(number).count("1")


class ExpressionWalker:
    def __init__(self, scope: NameScope):
        self.scope = scope
        self._is_users = not is_library_file(scope.file)

    def arrive_at(self, node: ast.expr | ast.stmt) -> None:
        """What is recorded or raised next belongs to this line."""
        if self._is_users:
            replayed_source.set(Source(self.scope.file, node.lineno))

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.load(name)
            case ast.BinOp(left, operation, right):
                return self._apply(
                    node,
                    operators.operate,
                    OPERATORS[type(operation)],
                    self.value(left),
                    self.value(right),
                )
            case ast.UnaryOp(ast.Not()):
                return self.test(node)
            case ast.UnaryOp(operation, operand):
                return self._apply(
                    node, operators.operate, OPERATORS[type(operation)], self.value(operand)
                )
            case ast.Subscript(holder, index):
                return self._apply(node, operators.get_item, self.value(holder), self.value(index))
            case ast.Attribute(holder, name):
                return self._apply(node, objects.get_attribute, self.value(holder), name)
            case ast.Slice(lower, upper, step):
                return slice(
                    *(None if end is None else self.value(end) for end in (lower, upper, step))
                )
            case ast.Call(
                ast.Attribute(ast.Call(ast.Name("bin"), [number]), "count"), [ast.Constant("1")]
            ) if self.load("bin") is bin:
                # The usual way to count bits, which needs no text.
                return self._apply(node, _ones_in, self.value(number))
            case ast.Call():
                return self._call(node)
            case ast.Compare(left, operations, rest):
                return self._compare(self.value(left), operations, rest, lambda x: x)
            case ast.BoolOp(operation, operands):
                return self._short_circuit(isinstance(operation, ast.And), operands, self.value)
            case ast.IfExp(test, chosen, otherwise):
                return branch(
                    self.test(test), lambda: self.value(chosen), lambda: self.value(otherwise)
                )
            case ast.NamedExpr(target, source):
                self.scope.slot(target.id).store(value := self.value(source))
                return value
        return self._display(node)

    def _display(self, node: ast.expr) -> Value:
        match node:
            case ast.Tuple(items):
                return tuple(self._values(items))
            case ast.List(items):
                return born(self._values(items))
            case ast.Set(items):
                return born(set(self._values(items)))
            case ast.Dict(keys, values):
                result: dict[Value, Value] = {}
                for key, value in zip(keys, values, strict=True):
                    result.update(
                        {self.value(key): self.value(value)} if key else self.value(value)
                    )
                return born(result)
            case ast.JoinedStr(parts):
                return operators.as_text("".join, self._values(parts))
            case ast.FormattedValue(value, conversion, specification):
                convert = _CONVERSIONS[conversion]
                given = self.value(value), self.value(specification) if specification else ""
                return operators.as_text(lambda x, how: format(convert(x), how), *given)
            case ast.Lambda():
                return self.closure(node)
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                items = self._comprehension(node)
                kind = {ast.SetComp: set, ast.DictComp: dict}.get(type(node))
                return attempt().call(kind, items) if kind else items
        refuse("fg.imperative cannot compile this expression.", fix="Write it in a plainer way.")

    def _apply(self, node: ast.expr, function: Callable[..., Value], *values: Value) -> Value:
        self.arrive_at(node)
        return function(*values)

    def _values(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += iteration.all_items(self.value(node.value))
            else:
                values.append(self.value(node))
        return values

    def load(self, name: str) -> Value:
        slot = self.scope.slot(name)
        value = slot.get()
        if isinstance(value, Either) and any(option is UNBOUND for option in value.options):
            return for_each_option(functools.partial(self.scope.bound, slot), value)
        return self.scope.bound(slot, value)

    def closure(self, node: FunctionNode) -> UserFunction:
        pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        keywords = {name.arg: self.value(default) for name, default in pairs if default}
        return born(
            UserFunction(
                lambda: definition_of(node), self.scope, self._values(node.args.defaults), keywords
            )
        )

    def _comprehension(self, node: Comprehension) -> Value:
        function = UserFunction(lambda: as_function(node), self.scope)
        return attempt().call(function, self.value(node.generators[0].iter))

    def _call(self, node: ast.Call) -> Value:
        function, args = self._callee(node.func), self._values(node.args)
        kwargs: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            kwargs.update({keyword.arg: value} if keyword.arg else value)
        if function is super and not args and self.scope.definition:
            args = [self.load("__class__"), self.load(self.scope.definition.parameters[0].name)]
        self.arrive_at(node)
        if is_breakpoint(function):
            return stop_at(node, self.scope, *args, **kwargs)
        result = attempt().call(function, *args, **kwargs)
        self.arrive_at(node)
        return result

    def _callee(self, node: ast.expr) -> Value:
        if not isinstance(node, ast.Attribute):
            return self.value(node)
        holder, name = self.value(node.value), node.attr
        if not isinstance(holder, Either):
            return self._apply(node, objects.get_attribute, holder, name)

        def call(option: Value, /, *args: Value, **kwargs: Value) -> Value:
            return attempt().call(objects.get_attribute(option, name), *args, **kwargs)

        # Bound methods cannot be merged, so each option's is called in its own branch.
        return PartialCall(Handler(call), holder)

    def test(self, node: ast.expr) -> Flag:
        """The truth of an expression. Then `and` and `or` need no common type for their values."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return integers.negated(self.test(operand))
            case ast.BoolOp(operation, operands):
                return self._short_circuit(isinstance(operation, ast.And), operands, self.test)
            case ast.Compare(left, operations, rest):
                return self._compare(self.value(left), operations, rest, operators.truth)
        return self._apply(node, operators.truth, self.value(node))

    def _short_circuit(
        self, is_and: bool, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], Value]
    ) -> Value:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        # A flag that has decided is known, which keeps the result a plain flag.
        stop = (lambda: not is_and) if evaluate == self.test else lambda: first
        rest = functools.partial(self._short_circuit, is_and, nodes[1:], evaluate)
        return branch(operators.truth(first), *((rest, stop) if is_and else (stop, rest)))

    def _compare(
        self,
        left: Value,
        operations: Sequence[ast.cmpop],
        nodes: Sequence[ast.expr],
        finish: Callable[[Value], Value],
    ) -> Value:
        right, operation = self.value(nodes[0]), operations[0]
        self.arrive_at(nodes[0])
        if isinstance(operation, ast.Is | ast.IsNot):
            result = operators.is_identical(left, right)
        elif isinstance(operation, ast.In | ast.NotIn):
            result = operators.contains(right, left)
        else:
            result = operators.operate(OPERATORS[type(operation)], left, right)
        result = finish(
            integers.negated(result) if isinstance(operation, ast.IsNot | ast.NotIn) else result
        )
        if len(nodes) == 1:
            return result
        rest = functools.partial(self._compare, right, operations[1:], nodes[1:], finish)
        return branch(operators.truth(result), rest, lambda: result)
