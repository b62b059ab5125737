"""What can be checked of a definition with no arguments: names, ranks and constant shapes."""

from collections.abc import Iterator
from contextlib import suppress

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.check import names
from tilebasic.check.arguments import (
    Argument,
    ArrayArgument,
    ConstantArgument,
    IntegerFacts,
    ScalarArgument,
)
from tilebasic.check.branches import not_in_kernel
from tilebasic.check.builder import KernelBuilder, NeedsSizes
from tilebasic.check.evaluator import KernelEvaluator
from tilebasic.check.flow import Undecided
from tilebasic.check.joins import Conflict
from tilebasic.check.kernel import KernelChecker, within_limits
from tilebasic.check.signature import Signature
from tilebasic.check.threads import ThreadBuilder
from tilebasic.errors import ConstantHasEffects, DoesNotFit, TileBasicError
from tilebasic.evaluator.calls import match_arguments, missing_argument
from tilebasic.evaluator.expressions import TYPES, check_side, no_value, not_defined
from tilebasic.ir.core import Kernel
from tilebasic.operations.builder import element_type
from tilebasic.operations.subscripts import wrong_rank
from tilebasic.semantics.dtypes import F32, I64
from tilebasic.semantics.promotion import WrongType
from tilebasic.syntax import ast
from tilebasic.values.core import NUMERIC, Routine, Term, dtype_of

_ANY_SIZE = IntegerFacts(divisor=1, small=False, negative=False)


def check_definition(routine: Routine) -> None:
    """Raise the first error in a KERNEL, FUNCTION or SUB that no arguments could mend."""
    for error in definition_errors(routine):
        raise error


def definition_errors(routine: Routine) -> Iterator[TileBasicError]:
    """All such errors, some more than once. It raises one that leaves nothing more to check."""
    if not isinstance(routine.node, ast.Kernel):
        yield from _NameCheck(routine, None).errors()
        return
    signature = Signature(routine)
    checker = KernelChecker(signature, {}, ())
    for node in ast.walk(*routine.node.body):
        if isinstance(node, ast.Statement) and type(node) not in checker.evaluator.statements:
            yield not_in_kernel(node)
    yield from _NameCheck(routine, signature).errors()
    with within_limits(routine):
        yield from _try_lowering(checker)


class _NameCheck:
    def __init__(self, routine: Routine, signature: Signature | None) -> None:
        self.routine, self.signature = routine, signature
        self.roots = (*routine.node.parameters, *routine.node.body)
        targets = (_base(target) for target in names.targets(*routine.node.body))
        self.set = {target.key for target in targets if isinstance(target, ast.Name)}
        self.parameters = {parameter.name.key for parameter in routine.node.parameters}
        self.known = self.set | self.parameters | set(signature.sizes if signature else ())
        declarations = (
            n
            for n in ast.walk(*self.roots)
            if isinstance(n, ast.Dim | ast.Shared | ast.View | ast.Const)
        )
        self.declared = {node.name.key for node in declarations}
        # A side of an IF may be dead. Lowering checks the ranks of those that are not.
        choices = (n for n in ast.walk(*self.roots) if isinstance(n, ast.If))
        sides = (
            node
            for choice in choices
            for node in (*choice.branches[0].body, *choice.branches[1:], *choice.otherwise)
        )
        self.conditional = {n for n in ast.walk(*sides) if isinstance(n, ast.Name)}
        if signature is None:
            extents = (n for p in routine.node.parameters for n in p.extents or ())
            self.known |= {node.key for node in extents if isinstance(node, ast.Name)}

    def errors(self) -> Iterator[TileBasicError]:
        is_named = bool(self.routine.node.name.key)  # the top level is checked as a nameless SUB
        judged: set[ast.Node] = set()
        for node in ast.walk(*self.roots):
            try:
                if isinstance(node, ast.Keyword):
                    judged.add(node.name)
                elif isinstance(node, ast.Call) and isinstance(node.callee, ast.Name):
                    judged.add(node.callee)
                    self._call(node, node.callee)
                elif isinstance(node, ast.Index) and isinstance(node.base, ast.Name):
                    self._subscripts(node.base, len(node.indices), exact=False)
                elif (
                    isinstance(node, ast.Name) and node not in judged and not self._exists(node.key)
                ):
                    raise no_value(node, self.known, self.routine.name * is_named)
            except TileBasicError as error:
                yield error.at(node.span)

    def _exists(self, key: str) -> bool:
        is_built_in = key in BUILTINS or key in TYPES
        try:
            return key in self.known or is_built_in or self.routine.resolve(key) is not None
        except ConstantHasEffects:
            return True

    def _call(self, node: ast.Call, name: ast.Name) -> None:
        if not self._exists(name.key):
            raise not_defined(name, [*self.known, *BUILTINS])
        if name.key in self.parameters or name.key in self.declared:
            self._subscripts(name, len(node.args), exact=True)
            return
        keywords = [keyword.name.key for keyword in node.keywords]
        found = self.routine.resolve(name.key)
        if isinstance(found, Routine) and isinstance(found.node, ast.Function):
            given = match_arguments(found, node.args, dict.fromkeys(keywords))
            for parameter in found.node.parameters:
                if parameter.name.key not in given and parameter.default is None:
                    raise missing_argument(found, parameter)
        elif found is None and name.key in BUILTINS and name.key not in self.set:
            if self.signature:
                check_side(BUILTINS[name.key], in_kernel=True)
            named = [key.lower() for key in keywords] + ["along"] * bool(node.along)
            BUILTINS[name.key].check_written_call(len(node.args), named)

    def _subscripts(self, name: ast.Name, count: int, exact: bool) -> None:
        if name in self.conditional or name.key in self.declared:
            return
        if self.signature and name.key in self.signature.arrays:
            rank = len(self.signature.model(name.key).extents or (1,))
            if count > rank or (exact and count < rank):
                hint = "a tile takes one coordinate for each axis" if exact else ""
                raise wrong_rank(name.text, rank, count, hint)


def _base(target: ast.Expr) -> ast.Expr:
    """`INPUT A()` makes A. Any other part of an array needs it to be there already."""
    return target.callee if isinstance(target, ast.Call) and not target.args else target


def _try_lowering(checker: KernelChecker) -> Iterator[TileBasicError]:
    """Lower with guessed arguments, and pass over what rests on a guess or on a size's value."""
    signature = checker.signature
    arguments, is_guess = _guess_arguments(signature)
    for parameter in signature.parameters:
        unknown = Undecided("this is given at launch", parameter.span)
        if parameter.name.key not in arguments:
            checker.evaluator.frame.variables[parameter.name.key] = Conflict(unknown)
    errors: list[TileBasicError] = []
    checker.flow.is_trial, checker.builder.guesses_types = True, is_guess
    checker.start(arguments)
    checker.flow.errors = errors
    checker.evaluator.branches.run(checker.node.body)
    excused = (WrongType if is_guess else Undecided, DoesNotFit if signature.choices else Undecided)
    for error in errors:
        if not isinstance(error, excused):
            yield error
            if not isinstance(error, ConstantHasEffects):
                later = checker.flow.later.pop(error, [])  # a loop raises only its first
                errors += (other for other in later if other not in errors)
    checker.settle_grid(over=0, required=False)
    if checker.grid.extents is not None and not errors:
        scalars = [scalar.value for scalar in checker.parameters.scalars.values()]
        b, node = checker.builder, checker.node
        setup = checker.grid.finish(b.ir.block, scalars)
        if isinstance(b, ThreadBuilder):
            with suppress(*[DoesNotFit] * (is_guess or bool(signature.choices))):
                b.finish(Kernel(node.name.text, (), (), setup, b.ir.block, span=node.span))


def _guess_arguments(signature: Signature) -> tuple[dict[str, Argument], bool]:
    """Arguments that would do, and whether others could differ from them in type."""
    evaluator = KernelEvaluator(KernelBuilder(), signature.routine)
    for key in (*signature.sizes, *(parameter.name.key for parameter in signature.parameters)):
        evaluator.frame.variables[key] = Conflict(Undecided("this is given at launch"))

    def attempt(node: ast.Expr | None) -> Term | None:
        try:
            return evaluator.argument(node) if node else None
        except (TileBasicError, NeedsSizes):
            return None

    arguments: dict[str, Argument] = {}
    is_guess = False
    for parameter in signature.parameters:
        key, default, stated = (
            parameter.name.key,
            attempt(parameter.default),
            attempt(parameter.dtype),
        )
        dtype = None if stated is None else evaluator.at(parameter, element_type, stated)
        is_guess |= dtype is None or parameter.is_const
        if parameter.is_array:
            sizes = (_ANY_SIZE,) * len(signature.model(key).extents or (1,))
            arguments[key] = ArrayArgument(dtype or F32, sizes, sizes, 1, False, 0)
        elif not parameter.is_const:
            held = dtype or (dtype_of(default) if isinstance(default, NUMERIC) else I64)
            arguments[key] = ScalarArgument(held, dtype is None and not held.is_narrow, None)
        elif default is not None:
            arguments[key] = ConstantArgument(default)
            evaluator.frame.variables[key] = default
    return arguments, is_guess
