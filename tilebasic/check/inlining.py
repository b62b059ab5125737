"""Calls of FUNCTIONs and SUBs, which a kernel inlines."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilebasic.check.branches import Branches
from tilebasic.check.builder import KernelBuilder
from tilebasic.check.flow import RESULT, RETURNED, Flow, InlinedCall
from tilebasic.check.joins import Conflict, Maybe
from tilebasic.errors import Span, TileBasicError
from tilebasic.evaluator.calls import note_call
from tilebasic.evaluator.statements import Evaluator
from tilebasic.ir.core import Value
from tilebasic.syntax import ast
from tilebasic.values.core import Resolver, Routine, Term

_COST_OF_A_CALL = 10  # in ops, so that even calls which fold away cannot multiply without end


class Inliner:
    def __init__(
        self, evaluator: Evaluator, builder: KernelBuilder, flow: Flow, branches: Branches
    ) -> None:
        self.evaluator, self.builder, self.flow, self.branches = evaluator, builder, flow, branches
        self._inlining: set[ast.Node] = {flow.calls[0].routine.node}  # the definitions of `calls`
        self.evaluator.statements[ast.Return] = self._return

    def _return(self, node: ast.Return) -> None:
        b, variables = self.builder, self.evaluator.frame.variables
        if node.value:
            value = self.evaluator.evaluate(node.value)
            items = value if isinstance(value, tuple) else (value,)
            if b.ir.nesting > self.flow.calls[-1].nesting:
                items = tuple(map(b.own, items))
            variables[RESULT] = (len(items) if isinstance(value, tuple) else None,)
            for at, item in enumerate(items):
                variables[f"{RESULT}{at}"] = item
                if isinstance(item, Value):
                    self.flow.places[item] = node.span
        variables[RETURNED] = True

    def call(
        self,
        routine: Routine,
        resolve: Resolver,
        args: Sequence[Term],
        keywords: Mapping[str, Term],
        span: Span | None,
    ) -> Term | None:
        if not isinstance(routine.node, ast.Function):
            hint = "launch it from the host, or move what both need into a FUNCTION or a SUB"
            raise TileBasicError(f"a kernel cannot launch the kernel {routine.name}", hint=hint)
        if routine.node in self._inlining:
            hint = "a kernel's calls are inlined; write it as a loop"
            raise TileBasicError(f"{routine.name} calls itself, which a kernel cannot", hint=hint)
        self.builder.ir.spend(_COST_OF_A_CALL)
        frame = self.evaluator.enter(Routine(routine.node, resolve), args, keywords)
        frame.variables[RETURNED] = False
        caller, self.evaluator.frame = self.evaluator.frame, frame
        self.flow.calls.append(InlinedCall(routine, span, self.builder.ir.nesting))
        self._inlining.add(routine.node)
        errors, self.flow.errors = self.flow.errors, None
        try:
            self.branches.run(routine.node.body)
            return (
                None
                if routine.node.is_sub
                else self.evaluator.returned(routine, self._result(routine))
            )
        except TileBasicError as error:
            if span:
                note_call(error, routine, span)
            raise
        finally:
            self.evaluator.frame, self.flow.errors = caller, errors
            self.flow.calls.pop()
            self._inlining.remove(routine.node)

    def _result(self, routine: Routine) -> Term | None:
        b, variables, name = self.builder, self.evaluator.frame.variables, routine.node.name
        message, hint = f"{name.text} ended with no value", "a FUNCTION gives its value with RETURN"
        if RESULT not in variables:
            raise TileBasicError(message, name.span, hint)
        if isinstance(variables[RESULT], Conflict):
            raise TileBasicError(
                f"{name.text}'s RETURNs give different numbers of values", name.span
            )
        self.evaluator.at(name, b.check, variables[RETURNED], (message,), hint)

        def item(at: int) -> Any:
            key = f"{RESULT}{at}"
            if not isinstance(variables.get(key), Maybe | Conflict):
                return variables.get(key)
            return self.evaluator.variable(ast.Name(name.span, f"the result of {name.text}", key))

        (count,) = variables[RESULT]
        return item(0) if count is None else tuple(map(item, range(count)))
