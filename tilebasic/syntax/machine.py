"""An LALR(1) parser that follows the grammar's tables, from tokens to nodes.

For each token, it reduces while the table says so, and then shifts the token. In `x = 1 + 2`, the
line's end reduces `2` to a number, `1 + 2` to a chain and all of it to an assignment. A reduction
calls the method of `StatementRules` that is named for the rule.
"""

from typing import Any

from tilebasic.errors import Source, Span, TileBasicError
from tilebasic.syntax import mistakes
from tilebasic.syntax.build_statements import StatementRules
from tilebasic.syntax.lexer import Token
from tilebasic.syntax.tables import END, Rule, tables


class Machine:
    """Builds each node as soon as its rule is complete, so that nothing recurses."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._builders = StatementRules(source)
        self._actions, self._rules = tables().actions, tables().rules
        self._states = [tables().start]
        self._values: list[Any] = []
        self._firsts: list[Token] = []  # of each value; if it has no text, the token after it
        self._previous: Token | None = None

    def feed(self, token: Token) -> None:
        actions, states, kind = self._actions, self._states, token.type
        while (action := actions[states[-1]].get(kind)) is not None and action < 0:
            rule = self._rules[~action]
            if rule.only_renames:  # by far the most common
                states[-1] = actions[states[-2]][rule.symbol]
            else:
                self._reduce(rule, token)
        if action is not None:
            states.append(action)
            self._values.append(token)
            self._firsts.append(token)
            self._previous = token
        elif kind != END or states[-1] != tables().accepting:
            accepted = set(filter(self._accepts, actions[states[-1]]))
            raise mistakes.bad_token(self._source, token, self._previous, accepted)

    def feed_or_undo(self, statement: list[Token]) -> None:
        """Take a statement and the token that ends it, or raise its error and keep none of it."""
        self.feed(statement[0])
        base = len(self._values) - 1
        try:
            for token in statement[1:]:
                self.feed(token)
        except TileBasicError:
            del self._values[base:], self._firsts[base:], self._states[base + 1 :]
            raise

    def finish(self) -> Any:
        self.feed(Token(END, "\n", self._source.text.count("\n"), 1))
        return self._values[0]

    def _reduce(self, rule: Rule, following: Token) -> None:
        values, firsts, states = self._values, self._firsts, self._states
        symbol, length, builder, collapses, _, places = rule
        base = len(values) - length
        children: list[Any] = []
        for at, is_spliced in places:
            if at is None:
                children.append(None)
            elif not is_spliced:
                children.append(values[base + at])
            elif children:
                children += values[base + at]
            else:  # a long list grows in place
                children = values[base + at]
        if not length:
            firsts.append(following)
        if builder is None:
            value = children
        elif collapses and len(children) == 1:
            value = children[0]
        else:
            value = getattr(self._builders, builder)(self._span_from(firsts[base]), *children)
        del values[base:], firsts[base + 1 :], states[base + 1 :]
        values.append(value)
        states.append(self._actions[states[base]][symbol])

    def _span_from(self, first: Token) -> Span:
        """To the last token that was taken."""
        last = self._previous or first
        if last == "\n":
            return Span(self._source, first.line, first.column, last.line + 1, 1)
        return Span(self._source, first.line, first.column, last.line, last.column + len(last))

    def _accepts(self, kind: str) -> bool:
        """An LALR table may reduce on a token that it then refuses."""
        states = list(self._states)
        while (action := self._actions[states[-1]].get(kind)) is not None and action < 0:
            rule = self._rules[~action]
            del states[len(states) - rule.length :]
            states.append(self._actions[states[-1]][rule.symbol])
        return action is not None
