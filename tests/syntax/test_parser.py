import logging
import os
import random
import re
import subprocess
import sys

import lark
import pytest

from tilebasic.errors import TileBasicError
from tilebasic.folders import data_folder
from tilebasic.syntax import ast, machine, words
from tilebasic.syntax.lexer import lex
from tilebasic.syntax.parser import parse, parse_file, parse_prompt
from tilebasic.syntax.postlex import PostLexer
from tilebasic.syntax.source import Incomplete, make_source

GRAMMAR = (data_folder("grammar") / "tilebasic.lark").read_text()
MATMUL = (data_folder("programs") / "matmul.tbas").read_text()


def bracketed(node):
    match node:
        case ast.Chain():
            text = bracketed(node.first)
            for link in node.links:
                text = f"({text} {link.op} {bracketed(link.operand)})"
            return text
        case ast.Power():
            *bases, text = map(bracketed, node.operands)
            for base in reversed(bases):
                text = f"({base} ^ {text})"
            return text
        case ast.Unary():
            return f"({node.op} {bracketed(node.operand)})"
    return node.text if isinstance(node, ast.Name) else repr(node.value)


def tree(program):
    return repr((program.body, program.definitions)).upper()


def kinds(text, parser=parse):
    return " ".join(type(node).__name__ for node in ast.statements(parser(text).body))


def error_of(text):
    with pytest.raises(TileBasicError) as caught:
        parse(text)
    return caught.value


def test_the_grammar_has_no_conflicts(caplog):
    with caplog.at_level(logging.DEBUG, lark.logger.name):
        lark.Lark(GRAMMAR, parser="lalr", lexer="basic", debug=True)
    assert "conflict" not in caplog.text.lower()


def test_the_post_lexer_knows_just_the_keywords_that_the_grammar_declares():
    declared = {name for line in re.findall("%declare (.*)", GRAMMAR) for name in line.split()}
    made = {"LINE_NUMBER", "_ASSIGN", "_END_KERNEL", "_END_FUNCTION", "_END_SUB", "OUT"}
    made |= {f"_{word}" for word in (*words.PHRASES, *words.RULE)}
    assert declared == made | {*(words.RESERVED | words.STATEMENT | words.AFTER_OPERAND).values()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2 ^ 2", "(- (2 ^ 2))"),
        ("2 ^ 3 ^ 2", "(2 ^ (3 ^ 2))"),
        ("2 ^ -a ^ 2 * b", "((2 ^ (- (a ^ 2))) * b)"),
        ("-7 \\ 2 MOD 3 @ c", "((((- 7) \\ 2) MOD 3) @ c)"),
        ("a - b - c * -d", "((a - b) - (c * (- d)))"),
        ("a SHL b + 1 < c", "((a SHL (b + 1)) < c)"),
        ("NOT a = b AND c OR d XOR e", "((((NOT (a = b)) AND c) OR d) XOR e)"),
        ("- - - a", "(- a)"),
        ("&HFF + .5 + 1E-5 + 2.", "(((255 + 0.5) + 1e-05) + 2.0)"),
        ('"say ""hi"" \' REM"', repr('say "hi" \' REM')),
    ],
)
def test_expressions(text, expected):
    assert bracketed(parse(f"x = {text}").body[0].value) == expected


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("IF a THEN x = 1 : y = 2", "IF a THEN\nx = 1\ny = 2\nENDIF"),
        (
            "IF a THEN IF b THEN x = 1 ELSE x = 2 ELSE x = 3",
            "IF a THEN\nIF b THEN\nx = 1\nELSE\nx = 2\nEND IF\nELSE\nx = 3\nEND IF",
        ),
        ("IF a THEN\nIF b THEN x = 1\nELSE\nEND IF", "IF a THEN IF b THEN x = 1 ELSE ELSE"),
        ("10 IF a THEN 10 ELSE 10", "10 IF a THEN GOTO 10 ELSE GOTO 10"),
        ("10 IF a GOTO 10", "10 IF a THEN 10"),
        (
            "FOR i = 1 TO 2 : FOR j = 1 TO 2 : NEXT j, i",
            "FOR i = 1 TO 2\nFOR j = 1 TO 2\nNEXT\nNEXT",
        ),
        ("x = F(1, ' one\n\n  2)", "LET x = F(1, 2)"),
        ("CALL Go", "Go()"),
        ("10 x = 1 REM : y = 2\n20\n30 ' nothing", "x = 1"),
    ],
)
def test_spellings_of_one_program(short, long):
    assert tree(parse(short)) == tree(parse(long))


@pytest.mark.parametrize("word", sorted(words.KEYWORDS - {"REM", *words.RESERVED}))
def test_an_unreserved_word_is_a_name(word):
    text = f"{word} = 1 : {word}[0], b = {word}, 2 : {word}(1) += {word} : PRINT {word}"
    assert kinds(text) == "Assign Assign Update Print"
    assert kinds(f"SUB {word}({word})\nEND SUB\n{word}(1)") == "CallStatement"
    assert kinds(f"{word} * 2", parse_prompt) == "Echo"


def test_every_statement_that_looks_inside():
    text = """DEBUG K(a) : TRACE K(a) : TIME K(a) OVER 2 : TUNE K(a) : ENTER K(a) AT 1, 2
        EXPLAIN K(a) : EXPLAIN ptx K(a) : SHOW a TO "a.png" : SHOW (a)"""
    *calls, picture, plain = parse(text).body
    assert [(c.word, c.stage, len(c.over), len(c.at)) for c in calls] == [
        ("DEBUG", None, 0, 0),
        ("TRACE", None, 0, 0),
        ("TIME", None, 1, 0),
        ("TUNE", None, 0, 0),
        ("ENTER", None, 0, 2),
        ("EXPLAIN", None, 0, 0),
        ("EXPLAIN", "PTX", 0, 0),
    ]
    assert (picture.path.value, plain.path) == ("a.png", None)


def test_a_thread_kernel_and_its_parameters():
    kernel = parse("""THREAD KERNEL K(out(N), X(), OUT Y LIKE out AS F16, a AS F64 = 1, CONST B = 2)
        GRID (N + 1) \\ 2 : THREADS 16, 16 : SHARED S(4), T(4) AS I32 : SYNC
        CHOOSE (P, Q) FROM (1, 2), (3, 4) : HINT WARPS = 8, STAGES = 3
        END KERNEL""").definitions["K"]
    assert kernel.is_thread
    assert [(p.name.text, p.is_array, p.is_out, p.is_const) for p in kernel.parameters] == [
        ("out", True, False, False),
        ("X", True, False, False),
        ("Y", True, True, False),
        ("a", False, False, False),
        ("B", False, False, True),
    ]
    names = " ".join(type(node).__name__ for node in kernel.body)
    assert names == "Grid Threads Shared Shared Sync Choose Hint"


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", "  \n\n"),
        str.lower,
        str.rstrip,
    ],
)
def test_files_as_people_save_them(change, tmp_path):
    (tmp_path / "a.tbas").write_bytes(change(MATMUL).encode())
    assert tree(parse_file(tmp_path / "a.tbas")) == tree(parse(MATMUL))


@pytest.mark.parametrize(
    ("text", "place", "expected"),
    [
        ("x = 1\nFOR i = 1 TO 2\nPRINT i", "2:1", "this FOR has no NEXT"),
        ("FOR i = 1 TO 2\n  IF i THEN\nNEXT", "2:3", "END IF must come before the NEXT on line 3"),
        ("KERNEL A()\nKERNEL B()\nEND KERNEL", "1:1", "has no END KERNEL"),
        ("IF a THEN\nELSE IF b THEN\nEND IF", "1:1", "write ELSEIF as one word"),
        ("IF a THEN x = 1\nEND IF", "2:1", "END IF without IF"),
        ("IF a THEN FOR i = 1 TO 2\nNEXT", "1:11", "must end on that line"),
        ("IF a THEN\nELSE\nELSE\nEND IF", "3:1", "has had its ELSE"),
        ("FOR i = 1 TO 2\nNEXT j", "2:6", "does not match FOR i on line 1"),
        ("WHILE a\nEND WHILE", "2:5", "ends with WEND"),
        ("IF a\nEND IF", "1:5", "expected THEN"),
        ("x = (1 + 2\nPRINT x", "1:5", "this ( is never closed"),
        ("x = A[1)", "1:6", "this [ is closed by a )"),
        ("PRINT “hi”", "1:7", "straight quotes"),
        ("x\xa0= 1", "1:2", "no-break space"),
        ('PRINT "hi', "1:7", "no closing quote"),
        ("PRNT 1", "1:1", "did you mean PRINT?"),
        ("step = 1", "1:1", "STEP is a reserved word"),
        ("x = 1 < 2 < 3", "1:11", "cannot be chained"),
        ("IF a == 1 THEN END", "1:7", "with one ="),
        ("GOTO done", "1:6", "there are no labels"),
        ("FOR i = 3 DOWNTO 1", "1:11", "STEP -1"),
        ("x = 0xFF", "1:6", "&HFF"),
        ("x$ = 'hello'", "1:13", "double quotes"),
        ("x = 1 +\n2", "1:8", "only inside brackets"),
        ("FUNCTION F(x) AS F32", "1:15", "takes no AS"),
        ("DIM A(1 TO 10)", "1:9", "indices start at 0"),
        ("DIM A[10]", "1:6", "round brackets"),
        ("DATA 1, , 2", "1:9", "expected a number or a string"),
        ("DATA New York", "1:10", "quotes around text"),
        ("TIME Y = K(A)", "1:8", "TIME takes one call"),
        ("IF a THEN TRACE K(A) + 1", "1:22", "TRACE takes one call"),
        ("EXPLAIN K", "1:10", "as in EXPLAIN K(A, B)"),
        ("x = A[1:2]", "1:8", "A[0 TO 9]"),
        ("x = F(a := 1, 2)", "1:15", "needs a name too"),
        ("2 + 3", "1:1", "not a statement"),
        ("x = 18446744073709551616", "1:5", "64 bits"),
        ("x = " + "9" * 5000, "1:5", "too large"),
        ("GOTO 5", "1:1", "there is no line 5"),
        ("GOTO 5\nFOR i = 1 TO 2\n5 NEXT", "1:1", "in another block"),
        ("5 END\nSUB S\nGOTO 5\nEND SUB", "3:1", "in another block"),
        ("5 END\n5 GOTO 5", "2:1", "two lines are numbered 5"),
        ("WHILE a\nEXIT FOR\nWEND", "2:1", "not inside a FOR"),
        ("SUB S\nRETURN 1\nEND SUB", "2:1", "only a FUNCTION"),
        ("SUB S\nEND SUB\nSUB s\nEND SUB", "3:5", "defined twice"),
        ("KERNEL K(A(N), a)\nEND KERNEL", "1:16", "names ignore case"),
        ("KERNEL K(OUT C)\nEND KERNEL", "1:10", "needs a shape"),
        ("EXPLAIN ASM K(a)", "1:9", "IR, SCHEDULE, LLVM, PTX, TILEIR, SASS"),
        ("x = " + "(" * 101 + "1" + ")" * 101, "1:105", "more than 100 deep"),
        ("IF a THEN\n" * 101, "101:1", "more than 100 deep"),
    ],
    ids=lambda value: value[:30],
)
def test_errors(text, place, expected):
    message = str(error_of(text))
    assert message.startswith(f"<text>:{place}: error: ")
    assert expected in message


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"x = 1\n' caf\xe9", "not UTF-8 text: line 2"),
        ("x = 1".encode("utf-16"), "not UTF-8"),
        ("x = 1".encode("utf-16-le"), "encoding UTF-8"),
        (b" " * (2**20 + 1), "1 MB"),
    ],
    ids=["latin-1", "utf-16", "utf-16 with no mark", "large"],
)
def test_files_that_are_refused(data, expected, tmp_path):
    (tmp_path / "a.tbas").write_bytes(data)
    with pytest.raises(TileBasicError, match=expected):
        parse_file(tmp_path / "a.tbas")


@pytest.mark.parametrize("text", ["FOR i = 1 TO 2", "x = F(1,", "KERNEL K()\nIF a THEN\nEND IF"])
def test_the_prompt_waits_for_more(text):
    with pytest.raises(Incomplete):
        parse_prompt(text)


@pytest.mark.parametrize("text", ["FOR i = 1 TO 2\nx = = 1", "x = 1 +", "NEXT"])
def test_the_prompt_does_not_wait_for_what_cannot_be_mended(text):
    with pytest.raises(TileBasicError) as caught:
        parse_prompt(text)
    assert not isinstance(caught.value, Incomplete)


@pytest.mark.parametrize("text", ["2 + 3", "2 MOD 3", "10", "a + 1 = 2", "data", "time - 1"])
def test_expressions_at_the_prompt(text):
    assert kinds(text, parse_prompt) == "Echo"


def test_an_error_shows_only_the_near_part_of_a_long_line_and_no_control_character():
    _, shown, carets = str(error_of("x = 1" + " + 1" * 1000 + " ; ' \x1b[2J")).split("\n")
    assert len(shown) < 300 and "\x1b" not in shown
    assert shown[carets.index("^")] == ";"


def test_any_mix_of_tokens_parses_or_gives_an_error_with_a_place():
    pieces = [*sorted(words.KEYWORDS), *"( ) [ ] , ; : = + - ^ _ := +=".split()]  # noqa: SIM905
    pieces += ["a", "10", '"s"', "\n", "IF a THEN", "ELSE"] * 8
    rng = random.Random(0)
    for _ in range(3000):
        text = " ".join(rng.choices(pieces, k=rng.randint(1, 7)))
        try:
            rng.choice([parse, parse_prompt])(text)
        except TileBasicError as error:
            assert error.span.line <= text.count("\n") + 1, text


@pytest.mark.parametrize("cache", ["damaged", "impossible"])
def test_parsing_needs_no_usable_cache(cache, tmp_path):
    def parse_elsewhere(folder):
        code = "from tilebasic.syntax.parser import parse; print(len(parse('x = 1').body))"
        environment = {**os.environ, "TILEBASIC_CACHE": str(folder)}
        return subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)

    parse_elsewhere(tmp_path)
    [table] = tmp_path.iterdir()
    table.write_bytes(table.read_bytes()[:-9])
    done = parse_elsewhere(tmp_path if cache == "damaged" else table / "under-a-file")
    assert (done.stdout.strip(), done.stderr) == (b"1", b"")


def test_the_cached_tables_shape_a_tree_as_lark_does(monkeypatch):
    class Plain:
        def __getattr__(self, rule):
            return lambda span, *children: lark.Tree(rule.removeprefix("on_"), list(children))

    monkeypatch.setattr(machine, "StatementRules", lambda source: Plain())
    theirs = lark.Lark(GRAMMAR, parser="lalr", lexer="basic")
    for path in data_folder("stdlib").glob("*.tbas"):
        source = make_source(path.read_text("utf-8"), path.name)
        code = [token for token in lex(source.text) if token.type != "COMMENT"]
        assert code == [str(token) for token in theirs.lex(source.text)]
        ours, parser = machine.Machine(source), theirs.parse_interactive()
        for token in PostLexer(source, lambda key: False, False).process(lex(source.text)):
            ours.feed(token)
            parser.feed_token(lark.Token(token.type, token))
        assert ours.finish() == parser.feed_eof()
