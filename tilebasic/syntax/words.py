"""The keywords, each with its terminal in the grammar."""


def _terminals(names: str) -> dict[str, str]:
    return {name.lstrip("_"): name for name in names.split()}


INFIX = _terminals("AND OR XOR MOD SHL SHR")

RESERVED = {
    **INFIX,
    **_terminals("NOT _TO _STEP _ALONG _THEN _ELSE _ELSEIF _AS _IF _FOR _NEXT _WHILE _WEND END"),
    **_terminals("_LET _DIM _PRINT _ASSERT _GOTO _GOSUB _RETURN _EXIT CONST _KERNEL FUNCTION SUB"),
    "ENDIF": "_END_IF",
}

# Keywords at the start of a statement, and names everywhere else.
STATEMENT = {
    **_terminals("_CALL _VIEW _TILE _PAD _GRID _CHOOSE _HINT THREAD _THREADS _SHARED _SYNC"),
    **_terminals("_LAUNCH _INPUT _OUTPUT _DATA _READ _RESTORE STOP _RANDOMIZE _IMPORT"),
    **_terminals("DEBUG TRACE TIME TUNE _EXPLAIN _EXPORT _ENTER _SHOW _PLOT"),
}
# Where one of these could be the call of a definition, even an imported one, it is.
YIELD_TO_CALLS = frozenset({"PLOT", "TIME"})
TAKE_A_LITERAL = frozenset({"SHOW", "PLOT"})
STAND_ALONE = frozenset({"SYNC", "STOP", "RESTORE", "RANDOMIZE"})
TAKE_A_BRACKET = frozenset({"GRID", "THREADS", "CHOOSE", "SHOW", "RANDOMIZE"})

# Keywords straight after an operand, where no name can stand.
AFTER_OPERAND = _terminals("_PAD _LIKE _OVER _FROM _AT")

# Keywords after a definition's parameters.
RULE = _terminals("_BACKWARD _FORWARD")

# Keywords in these phrases alone: the terminals before each, and those that may follow it.
PHRASES = {
    "CONTINUE": ([], ("_FOR", "_WHILE")),
    "USING": (["_PRINT"], ("STRING", "NAME")),
}

KEYWORDS = frozenset({*RESERVED, *STATEMENT, *AFTER_OPERAND, *PHRASES, "OUT", "REM"})

# The first word of each block, with the statement that ends it.
DEFINITIONS = ("KERNEL", "FUNCTION", "SUB")
END_OF = {"FOR": "NEXT", "WHILE": "WEND", **{word: f"END {word}" for word in ("IF", *DEFINITIONS)}}
START_OF = {end: start for start, end in END_OF.items()} | {"ENDIF": "IF"}

BEFORE_LINE_NUMBER = ("GOTO", "GOSUB", "RESTORE", "THEN", "ELSE")
