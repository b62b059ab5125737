"""What an editor shows at a place in a file: hover text, hints, completions and signatures."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tilebasic.builtins.catalog import BUILTINS
from tilebasic.check import names
from tilebasic.editors.project import Place, Project, start_of
from tilebasic.editors.shapes import Fact, Shapes, spelt_shape
from tilebasic.editors.symbols import Symbols, Use
from tilebasic.errors import Span
from tilebasic.host.loading import find_in_library, library_files
from tilebasic.repl.help import written_pages
from tilebasic.semantics.dtypes import DType
from tilebasic.syntax import ast, words
from tilebasic.syntax.headings import description_of, header_of, signature_of
from tilebasic.syntax.lexer import Token, token_span
from tilebasic.syntax.outline import open_calls, parameters_in
from tilebasic.syntax.source import text_of

_LONGEST_CALL = 2000  # in tokens: how far back an open bracket is looked for


class Offer(NamedTuple):
    label: str
    kind: str  # variable, constant, function, type, keyword or argument
    detail: str = ""


class CallForm(NamedTuple):
    text: str
    description: str
    parameters: list[tuple[int, int]]  # where each is in the text
    active: int


class Assistant:
    """For one version of a file."""

    def __init__(self, project: Project) -> None:
        self.project, self.file = project, project.main
        self.symbols, self._shapes = Symbols(project), Shapes(project)

    # ------------------------------------------------------------ hover and hints

    def hover(self, place: Place) -> tuple[str, Span] | None:
        """Markdown, and the text that it is about. A call's brackets stand for its value."""
        token = self.file.token_at(place)
        if token is None or token.type in ("COMMENT", "STRING", "_NEWLINE"):
            return None
        facts = [
            item for found in self._shapes.between(place[0], place[0]) for item in found.items()
        ]
        span, use = token_span(self.file.program.source, token), self.symbols.use_at(place)
        if use:
            parts = [
                _told(node, fact)
                for node, fact in facts
                if start_of(node.span) == start_of(span)
                and _ends_at(getattr(node, "callee", getattr(node, "base", node)).span, span)
            ]
            parts = [*sorted(set(parts), key=len), *self._about(use)]
        elif token[0].isalpha() and (page := written_pages().get(token.key)):
            parts = [_code("\n".join(page.forms)) if page.forms else "", *page.paragraphs]
        else:
            around = [(node, fact) for node, fact in facts if _holds(node.span, span)]
            if not around:
                return None
            node, fact = min(around, key=lambda item: len(text_of(item[0].span)))
            parts, span = [_told(node, fact)], node.span
        return ("\n\n".join(filter(None, parts)), span) if parts else None

    def _about(self, use: Use) -> Iterator[str]:
        key = use.name.key
        found = self.project.declaration_of(key) if use.origin else None
        if isinstance(found, ast.Definition) and found.name is use.origin:
            yield from (_code(header_of(found)), _description(found))
        elif isinstance(found, ast.Const) and found.name is use.origin:
            yield _code(f"CONST {text_of(found.span)}")
        elif use.origin is None and key in BUILTINS:
            yield from (_code(BUILTINS[key].signature), BUILTINS[key].help)

    def hints(self, first: int, last: int) -> Iterator[tuple[Span, Fact]]:
        """The variables in these lines that are given a tile or an array."""
        block = [
            n for n in self.file.program.block if n.span.line <= last and first <= n.span.end_line
        ]
        setting = (s for s in ast.statements(tuple(block)) if isinstance(s, _SETTING))
        places = {start_of(t.span) for t in names.targets(*setting) if isinstance(t, ast.Name)}
        for facts in self._shapes.between(first, last):
            for node, fact in facts.items():
                is_wanted = isinstance(node, ast.Name) and first <= node.span.line <= last
                if is_wanted and fact.shape and start_of(node.span) in places:
                    places.remove(start_of(node.span))
                    yield node.span, fact

    # ------------------------------------------------------------ completion and signatures

    def completions(self, place: Place) -> list[Offer]:
        before = self._tokens_before(place)
        if before and _is_inside_text(before[-1], place):
            return []
        offers: dict[str, Offer] = {}
        for offer in self._offers(place, before):
            if offer.label:
                offers.setdefault(offer.label.upper(), offer)
        return list(offers.values())

    def _offers(self, place: Place, before: list[Token]) -> Iterator[Offer]:
        scope = self.symbols.scope_at(place[0])
        for key, _, _ in open_calls(before)[-1:]:
            routine = scope.routine_called(key)
            for parameter in routine.parameters if routine else ():
                yield Offer(f"{parameter.name.text} :=", "argument", text_of(parameter.span))
        for module in (self.project.module, *self.project.module.imports):
            for node in module.declarations():
                if scope.origin_of(node.name.key, False) is node.name:
                    yield _offer(node)
        yield from (Offer(name.text, "variable") for name in scope.variables.values())
        yield from (Offer(word, "keyword") for word in sorted(words.KEYWORDS))
        yield from (Offer(name, "type") for name in DType.__members__)
        for key, builtin in BUILTINS.items():
            yield Offer(key, "constant" if builtin.bare else "function", builtin.signature)
        yield from (_offer(found.node) for found in map(find_in_library, library_files()) if found)

    def call_form(self, place: Place) -> CallForm | None:
        """Of the innermost call that is open at the place."""
        scope, before = self.symbols.scope_at(place[0]), self._tokens_before(place)
        for key, index, named in reversed(open_calls(before)):
            if routine := scope.routine_called(key):
                text, description = signature_of(routine), _description(routine)
                keys = [parameter.name.key for parameter in routine.parameters]
                index = keys.index(named) if named in keys else index
            elif key in BUILTINS and scope.origin_of(key, True) is None:
                text, description = BUILTINS[key].signature, BUILTINS[key].help
                forms = re.split(rf", (?={re.escape(BUILTINS[key].name)}\()", text)
                text = forms[min(index, len(forms) - 1)]
            else:
                continue
            parameters = parameters_in(text)
            index = min(index, len(parameters) - 1) if "…" in text else index
            return CallForm(text, description, parameters, index)
        return None

    def _tokens_before(self, place: Place) -> list[Token]:
        """Those of the line, and of the lines that lead on to it with a comma or a bracket."""
        count, run = self.file.count_before(place), list[Token]()
        ends_line = False
        for token in reversed(self.file.parsed.tokens[max(count - _LONGEST_CALL, 0) : count]):
            if token == "\n":
                ends_line = True
            elif not (ends_line and token.type == "COMMENT"):
                if ends_line and token not in (",", "(", "[", "+", "-", "*", "/"):
                    break
                run.append(token)
                ends_line = False
        return run[::-1]


_SETTING = (ast.Assign, ast.Update, ast.View)


def _is_inside_text(token: Token, place: Place) -> bool:
    end = token.column + len(token)
    is_open = token.type == "COMMENT" or (token[0] == '"' and token.type != "STRING")
    return token.line == place[0] and (is_open or (token.type == "STRING" and place[1] < end))


def _offer(node: ast.Definition | ast.Const) -> Offer:
    if isinstance(node, ast.Const):
        return Offer(node.name.text, "constant", text_of(node.span))
    return Offer(node.name.text, "function", header_of(node))


def _ends_at(span: Span, other: Span) -> bool:
    return (span.end_line, span.end_column) == (other.end_line, other.end_column)


def _holds(outer: Span, inner: Span) -> bool:
    return start_of(outer) <= start_of(inner) < (outer.end_line, outer.end_column)


def _told(node: ast.Expr, fact: Fact) -> str:
    kind = "scalar" if not fact.shape else "array" if fact.is_array else "tile"
    tiles = f", in tiles of {spelt_shape(fact.tile)}" if fact.tile else ""
    text = " ".join(text_of(node.span).split())
    heading = f"{text[:60]}{'…' * (len(text) > 60)}: {kind} {fact}".rstrip()
    return "\n\n".join(filter(None, (_code(heading + tiles, "text"), fact.remark)))


def _description(node: ast.Definition) -> str:
    """Its comment, with any example as code."""
    rows = description_of(node)
    example = next((at for at, row in enumerate(rows) if row.startswith("> ")), len(rows))
    shown = [_code("\n".join(rows[example:]), "text")] if rows[example:] else []
    return "\n\n".join([re.sub(r"([\\`*_<\[!])", r"\\\1", " ".join(rows[:example])), *shown])


def _code(text: str, language: str = "tilebasic") -> str:
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}{language}\n{text}\n{fence}"
