"""Puts what the lexer and the parser refuse into the user's terms."""

import re
import unicodedata
from collections.abc import Collection

from tilebasic.errors import Source, Span, StrayWord, TileBasicError
from tilebasic.syntax import words
from tilebasic.syntax.lexer import Token, token_span

_CHARACTER_HINTS = {
    "“”„«»": 'a string takes straight quotes: "',
    "\u2018\u2019`´": "a comment starts with a straight ', and a string takes straight \"",  # noqa: RUF001
    "\u2010\u2011\u2013\u2014\u2212": "the minus sign is -",
    "\xd7\xb7": "multiply with *",
    "#": "a comment starts with ' or REM",
    "%": "the remainder is written MOD",
    "!": "write <> for not equal, and NOT for not",
    "&": "write AND, or + to join strings; a hexadecimal number looks like &HFF",
    "|": "write OR",
    "~": "write NOT",
    "{}": "a block ends with NEXT, WEND or END IF, and needs no braces",
    "?": "write PRINT",
    "\0": "save the file with the encoding UTF-8",
}

_APOSTROPHE = "' starts a comment; a string takes double quotes"

# Habits from other languages, by the text that ends with the refused token.
_HABITS = {
    r"==$": "a comparison is written with one =",
    r"\*\*$": "a power is written ^",
    r"//$": "integer division is written \\, and a comment starts with '",
    r"<<$|>>$": "shifts are written SHL and SHR",
    r"=<$|=>$": "write <= or >=",
    r"\[[^\]]*:$": "a slice is written A[0 TO 9], and a whole axis A[_]",
    r"\bFOR\s+\w+\s+IN$": "a loop is written FOR i = 0 TO n - 1, and ends with NEXT",
    r"^[\s\d]*DEF\s+\w+$": "a definition starts with FUNCTION, SUB or KERNEL",
    r"\bEND\s+WHILE$": "a WHILE loop ends with WEND",
    r"\bEND\s+FOR$": "a FOR loop ends with NEXT",
    r"\bEXIT\s+FUNCTION$": "leave a FUNCTION with RETURN and its value",
    r"[-+*/=(,]\s*REM\b": "REM starts a comment, and cannot be a name",
    r"\bTHEN\b.*\sEND$": "a one-line IF takes no END IF",
    r"\bGO\s+(TO|SUB)$": "write GOTO or GOSUB as one word",
    r"\bGO(TO|SUB)\s+[A-Z]\w*$": "there are no labels: start the line with a number, such as 100",
    r"^\s*(IMPORT|FROM)\s+[A-Z]\w*$": 'the library needs no import; a file does: IMPORT "a.tbas"',
    r"\bDOWNTO$": "count down with FOR i = 9 TO 0 STEP -1",
    r"\b0X[0-9A-F]+$": "a hexadecimal number looks like &HFF",
    r"[=(,+]\s*'.*'.*$": _APOSTROPHE,
    r"\bFUNCTION\b.*\)\s*AS$": "a FUNCTION has the type of what it returns, and takes no AS",
    r"\bDIM\b.*\sTO$": "indices start at 0, and DIM takes the size: DIM A(10) has A[0] to A[9]",
    r"\bDIM\s+\w+\s*\[$": "DIM takes round brackets: DIM A(10)",
    r"\bDIM\s+\w+\s+AS$": "DIM makes arrays, as in DIM A(10) AS I32; a scalar is just assigned",
    r"(^|[=(,]|\bPRINT)\s*\[[^\]]*(;|\w\s+[\d.]+)$": "an array is written [[1, 2], [3, 4]]",
    r"\bPRINT\s+USING\b": 'it is written PRINT USING "##.##"; x',
    r"\bPRINT\b.*(\"\s*\w+|\w\s*\".*\")$": "put ; between the items of a PRINT",
    r"^[\s\d]*DATA\s+[^=:]*$": "DATA has commas between its values, and quotes around text",
}

_INSPECTING = re.compile(
    r"(?:^[\s\d]*|(?::|\bTHEN|\bELSE)\s*)(DEBUG|TRACE|TIME|TUNE|EXPLAIN|ENTER)\s+\w[^:(]*"
    r"(\(.*\)\s*[-+*/@,])?$",
    re.I,
)

# What to say is missing: the first entry that the parser could have taken.
_WANTED = {
    "_PRINT": "a statement",
    "NOT": "a value",
    "UNDERSCORE": "a value",
    "NAME": "a name",
    "NUMBER": "a line number",
    "STRING": "a string",
    "_THEN": "THEN",
    "RPAR": ", or )",
    "RSQB": ", or ]",
    "_NEWLINE": "the end of the statement",
    "_TO": "TO",
    "_FROM": "FROM",
    "_ASSIGN": "=",
    "EQUAL": "=",
    "LPAR": "(",
    "SEMICOLON": ";",
    "_WHILE": "FOR, WHILE, SUB or KERNEL",
    "_KERNEL": "KERNEL",
}


def bad_character(source: Source, line: int, column: int) -> TileBasicError:
    character = source.line(line)[column - 1]
    span = Span(source, line, column, line, column + 1)
    if character == '"':
        return TileBasicError("this string has no closing quote", span, 'end it with a straight "')
    hint = next((hint for group, hint in _CHARACTER_HINTS.items() if character in group), "")
    if character == ".":
        from tilebasic.syntax.foreign import hint_at_dot

        hint = hint_at_dot(source.line(line), column)
    if character.isascii() and character.isprintable():
        return TileBasicError(f"{character} has no meaning here", span, hint)
    if character.isspace():
        hint = "replace it with an ordinary space"
    elif character.isalpha():
        hint = "a name is made of the letters A to Z, digits and _"
    name = unicodedata.name(character, "control character").lower()
    message = (
        f"the character U+{ord(character):04X} ({name}) is allowed only in a string or comment"
    )
    return TileBasicError(message, span, hint)


def unclosed_hint(source: Source, bracket: Token) -> str:
    rest = source.line(bracket.line)[bracket.column :]
    is_quoted = re.match(r"[^\"']*'[^' ][^']*'(\s*[,;].*)?[)\]]+\s*$", rest)
    return _APOSTROPHE if is_quoted else ""


def bad_token(
    source: Source, token: Token, previous: Token | None, accepted: Collection[str]
) -> TileBasicError:
    span = token_span(source, token)
    typed = source.line(span.line)[: span.end_column - 1]
    hint = next((h for text, h in _HABITS.items() if re.search(text, typed[-200:], re.I)), "")
    if of_cuda := re.match(r"__\w+", source.line(span.line)[max(span.column - 2, 0) :]):
        from tilebasic.syntax.foreign import hint_for

        hint = hint_for(of_cuda[0]) or "a name starts with a letter"
    if not hint and previous is not None:
        if token.type == "EQUAL" and previous.upper() in words.RESERVED:
            return _reserved(source, previous)
        if previous.type == "NAME" and typed[: span.column - 1].strip(" \t0123456789") == previous:
            return _not_a_statement(source, previous)
    wanted = next((text for kind, text in _WANTED.items() if kind in accepted), "something else")
    if {"NAME", "NUMBER", "STRING"}.issubset(accepted) and wanted == "a name":
        wanted = "a number or a string"  # in DATA
    assigned = source.line(span.line)[span.end_column - 1 :].lstrip().startswith("=")
    if token.upper() in words.RESERVED and (wanted == "a name" or assigned):
        return _reserved(source, token)
    found = "the line ends" if token == "\n" else f"found {token[:40]}"
    if inspecting := _INSPECTING.search(typed[-200:]):
        word = inspecting[1].upper()
        hint = hint or f"{word} takes one call, as in {word} K(A, B)"
    if token == "\n" and wanted == "a value":
        hint = hint or "a statement goes on to the next line only inside brackets"
    return TileBasicError(f"expected {wanted}, but {found}", span, hint)


def _reserved(source: Source, token: Token) -> TileBasicError:
    message = f"{token.upper()} is a reserved word, and cannot be a name"
    return TileBasicError(message, token_span(source, token))


def _not_a_statement(source: Source, word: Token) -> TileBasicError:
    import difflib

    from tilebasic.syntax.foreign import hint_for

    close = difflib.get_close_matches(word.upper(), [*words.RESERVED, *words.STATEMENT], 1, 0.7)
    hint = f"did you mean {close[0]}?" if close else f"a call needs brackets: {word}(...)"
    hint = hint_for(word) or hint
    return StrayWord(f"{word} is not a statement", token_span(source, word), hint)
