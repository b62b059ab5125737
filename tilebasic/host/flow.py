"""Flattens blocks into a list of steps, so that loops, EXIT, GOTO and GOSUB are all jumps.

WHILE n > 1         0  JumpUnless n > 1 to 3
  n = n \\ 2         1  n = n \\ 2
WEND                2  Jump to 0
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from tilebasic.errors import Span
from tilebasic.syntax import ast

MAX_CALLS = 1000  # that are nested, and so too GOSUBs


@dataclass(eq=False)
class JumpTarget:
    """A place in the list, known once all before it is there."""

    index: int = -1


class Jump(NamedTuple):
    span: Span
    target: JumpTarget


class JumpUnless(NamedTuple):
    span: Span
    condition: ast.Expr
    target: JumpTarget


class JumpAndReturn(NamedTuple):
    span: Span
    target: JumpTarget


class StartLoop(NamedTuple):
    span: Span
    loop: ast.For
    target: JumpTarget  # after the loop


class RepeatLoop(NamedTuple):
    span: Span
    loop: ast.For
    target: JumpTarget  # the start of its body


JUMPS = (Jump, JumpUnless, JumpAndReturn, StartLoop, RepeatLoop)
Step = ast.Statement | Jump | JumpUnless | JumpAndReturn | StartLoop | RepeatLoop


def flatten(block: ast.Block) -> list[Step]:
    flattener, end = _Flattener(), JumpTarget()
    flattener.block(block, {"SUB": end})
    flattener.place(end)
    return flattener.steps


@dataclass
class _Flattener:
    steps: list[Step] = field(default_factory=list)
    lines: dict[int, JumpTarget] = field(default_factory=dict)

    def place(self, target: JumpTarget) -> JumpTarget:
        target.index = len(self.steps)
        return target

    def line(self, number: int) -> JumpTarget:
        return self.lines.setdefault(number, JumpTarget())

    def block(self, block: ast.Block, exits: dict[str, JumpTarget]) -> None:
        for node in block:
            self.statement(node, exits)

    def loop_body(
        self, block: ast.Block, kind: str, after: JumpTarget, exits: dict[str, JumpTarget]
    ) -> None:
        end = JumpTarget()
        self.block(block, {**exits, kind: after, f"CONTINUE {kind}": end})
        self.place(end)

    def statement(self, node: ast.Statement, exits: dict[str, JumpTarget]) -> None:
        add, after = self.steps.append, JumpTarget()
        match node:
            case ast.Label():
                self.place(self.line(node.number))
            case ast.Goto():
                add(Jump(node.span, self.line(node.line)))
            case ast.Gosub():
                add(JumpAndReturn(node.span, self.line(node.line)))
            case ast.Exit():
                add(Jump(node.span, exits[node.kind]))
            case ast.Continue():
                add(Jump(node.span, exits[f"CONTINUE {node.kind}"]))
            case ast.If():
                for branch in node.branches:
                    otherwise = JumpTarget()
                    add(JumpUnless(branch.condition.span, branch.condition, otherwise))
                    self.block(branch.body, exits)
                    if node.otherwise or branch is not node.branches[-1]:
                        add(Jump(branch.span, after))
                    self.place(otherwise)
                self.block(node.otherwise, exits)
            case ast.While():
                test = self.place(JumpTarget())
                add(JumpUnless(node.condition.span, node.condition, after))
                self.loop_body(node.body, "WHILE", after, exits)
                add(Jump(node.span, test))
            case ast.For():
                add(StartLoop(node.span, node, after))
                body = self.place(JumpTarget())
                self.loop_body(node.body, "FOR", after, exits)
                add(RepeatLoop(node.span, node, body))
            case ast.Data() | ast.Import():
                pass  # both are gathered before the program runs
            case _:
                add(node)
        self.place(after)
