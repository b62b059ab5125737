"""The tables that lark works out from grammar/tilebasic.lark.

They are cached as plain data, since importing lark and loading its cache would slow every start.
"""

import marshal
import sys
import zlib
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from tilebasic.atomic import write_file
from tilebasic.errors import TileBasicError
from tilebasic.folders import cache_folder, data_folder

END = "$END"
_FORMAT = 3


class Rule(NamedTuple):
    symbol: str
    length: int
    builder: str | None  # None if its children are spliced into its parent's
    collapses: bool  # with one child, it is that child
    only_renames: bool  # it collapses, and its one symbol is that child
    children: tuple[tuple[int | None, bool], ...]  # each one's place, and whether it is spliced


class Tables(NamedTuple):
    pattern: str  # of any token, with a group named for each terminal
    start: int
    accepting: int
    actions: list[dict[str, int]]  # for each state and symbol, a state or else ~ a rule's index
    rules: list[Rule]


@cache
def tables() -> Tables:
    grammar = (data_folder("grammar") / "tilebasic.lark").read_bytes()
    name = f"grammar-{_FORMAT}-{zlib.crc32(grammar):08x}-{sys.implementation.cache_tag}"
    path = cache_folder() / name
    stored = b""
    with suppress(OSError):
        stored = path.read_bytes()
    if stored[:4] != _checksum(stored[4:]):
        data = marshal.dumps(_work_out(grammar.decode("utf-8")))
        stored = _checksum(data) + data
        with suppress(OSError, TileBasicError):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_file(path, stored)
    *others, rules = marshal.loads(stored[4:])
    return Tables._make([*others, list(map(Rule._make, rules))])


def _checksum(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4)


def _work_out(grammar: str) -> tuple[Any, ...]:
    import lark

    made: Any = lark.Lark(grammar, parser="lalr", lexer="basic")
    table = made.parse_interactive("").parser_state.parse_conf.parse_table
    index = {rule: at for at, rule in enumerate(made.rules)}
    actions = [
        {sys.intern(str(symbol)): ~index[to] if to in index else to for symbol, (_, to) in row}
        for row in (table.states[state].items() for state in range(len(table.states)))
    ]
    # The order in which lark's own lexer tries them.
    terminals = sorted(made.terminals, key=lambda t: (-t.priority, -t.pattern.max_width))
    pattern = "|".join(f"(?P<{t.name}>{t.pattern.to_regexp()})" for t in terminals)
    ends = table.start_states["start"], table.end_states["start"]
    return pattern, *ends, actions, [tuple(_rule(rule)) for rule in made.rules]


def _rule(rule: Any) -> Rule:
    """Follows lark's conventions for `_rule`, `?rule`, `!rule`, `_TERMINAL` and `[optional]`."""
    options, symbol = rule.options, str(rule.origin.name)
    symbols = iter(enumerate(rule.expansion))
    children: list[tuple[int | None, bool]] = []
    for is_left_out in options.empty_indices or [False] * len(rule.expansion):
        if is_left_out:
            children.append((None, False))
            continue
        at, child = next(symbols)
        if not child.is_term:
            children.append((at, child.name.startswith("_")))
        elif options.keep_all_tokens or not child.filter_out:
            children.append((at, False))
    builder = None if symbol.startswith("_") else f"on_{rule.alias or symbol}"
    collapses = bool(options.expand1 and not rule.alias)
    only_renames = collapses and len(rule.expansion) == 1 and children == [(0, False)]
    return Rule(symbol, len(rule.expansion), builder, collapses, only_renames, tuple(children))
