"""`tilebasic lsp`, as a process of its own, through pygls's client."""

import asyncio
import itertools
import os
import random
import re
import sys
from pathlib import Path

import pytest
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException
from pygls.lsp.client import LanguageClient

from tests.syntax.test_recovery import damaged

ROOT = Path(__file__).parents[2]
MATMUL = (ROOT / "programs/matmul.tbas").read_text()


def units(text):
    return len(text.encode("utf-16-le")) // 2


def rows_of(text):
    return re.split(r"\r\n?|\n", text)


class Editor:
    def __init__(self, folder):
        self.folder, self.texts, self.published = folder, {}, {}
        self.loop, self.versions = asyncio.new_event_loop(), itertools.count(1)
        self.client = LanguageClient("test", "1")
        self.wait = lambda work: self.loop.run_until_complete(asyncio.wait_for(work, 60))

        @self.client.feature(lsp.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self.published[params.uri] = params

    async def start(self):
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        await self.client.start_io(
            sys.executable, "-m", "tilebasic", "lsp", env=env, cwd=self.folder
        )
        wishes = lsp.InitializeParams(lsp.ClientCapabilities(), root_uri=self.folder.as_uri())
        await self.client.initialize_async(wishes)
        self.client.initialized(lsp.InitializedParams())

    async def stop(self):
        await self.client.shutdown_async(None)
        self.client.exit(None)
        await self.client.stop()
        assert self.client._server.returncode == 0

    def type(self, text, name="main.tbas"):
        """Make the text that of a file, and of the requests that follow."""
        self.uri, self.version = (self.folder / name).as_uri(), next(self.versions)
        self.document = lsp.TextDocumentIdentifier(self.uri)
        if self.uri in self.texts:
            known = lsp.VersionedTextDocumentIdentifier(self.version, self.uri)
            change = lsp.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(lsp.DidChangeTextDocumentParams(known, [change]))
        else:
            item = lsp.TextDocumentItem(self.uri, "tilebasic", self.version, text)
            self.client.text_document_did_open(lsp.DidOpenTextDocumentParams(item))
        self.texts[self.uri] = text
        self.published.pop(self.uri, None)

    def errors(self, uri=None, at_least=0):
        """The line, text and message of each. A slow check sends the first few early."""

        async def arrival():
            while (
                uri not in self.published
                or (uri == self.uri and self.published[uri].version != self.version)
                or len(self.published[uri].diagnostics) < at_least
            ):
                await asyncio.sleep(0.01)

        uri = uri or self.uri
        self.wait(arrival())
        found = sorted(self.published[uri].diagnostics, key=lambda d: d.range.start)
        return [(d.range.start.line + 1, self.under(d.range, uri), d.message) for d in found]

    def under(self, where, uri):
        text = self.texts.get(uri) or Path(uri.removeprefix("file://")).read_text()
        row = rows_of(text)[where.start.line].encode("utf-16-le")
        return row[2 * where.start.character : 2 * where.end.character].decode("utf-16-le")

    def at(self, marked):
        """The place of the | in a piece of the text."""
        text = self.texts[self.uri]
        before = rows_of(text[: text.index(marked.replace("|", "")) + marked.index("|")])
        return lsp.Position(len(before) - 1, units(before[-1]))

    def ask(self, what, place=None, **more):
        if place is not None:
            more["position"] = self.at(place) if isinstance(place, str) else place
        method = f"textDocument/{what}"
        params = lsp.METHOD_TO_TYPES[method][2](text_document=self.document, **more)

        async def reply():
            return await self.client.protocol.send_request_async(method, params)

        return self.wait(reply())

    def hover(self, place):
        return self.ask("hover", place).contents.value

    def hints(self):
        found = self.ask("inlayHint", range=lsp.Range(lsp.Position(0, 0), lsp.Position(9999, 0)))
        return sorted((h.position.line + 1, h.position.character, h.label) for h in found)

    def renamed(self, place, new):
        """The new text of each file that changes, by its name."""
        texts = {}
        for uri, edits in self.ask("rename", place, new_name=new).changes.items():
            path = Path(uri.removeprefix("file://"))
            rows = rows_of(self.texts.get(uri) or path.read_text())
            for edit in reversed(edits):
                start, end = edit.range.start, edit.range.end
                row = rows[start.line].encode("utf-16-le")
                parts = row[: 2 * start.character], row[2 * end.character :]
                rows[start.line] = edit.new_text.join(part.decode("utf-16-le") for part in parts)
            texts[path.name] = "\n".join(rows)
        return texts


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    editor = Editor(tmp_path_factory.mktemp("project").resolve())
    editor.wait(editor.start())
    yield editor
    editor.wait(editor.stop())
    editor.loop.close()


@pytest.fixture
def editor(running):
    yield running
    for uri in running.texts:
        closing = lsp.DidCloseTextDocumentParams(lsp.TextDocumentIdentifier(uri))
        running.client.text_document_did_close(closing)
    running.texts.clear()
    for path in running.folder.iterdir():
        path.unlink()


def test_every_error_is_shown_and_then_cleared(editor):
    editor.type("""\
KERNEL K(X(N), OUT Y(N))
  TILE X(8), Y(8)
  t = X(BID) +
  u = t * 2
  FOR i = 0 TO 3
    a = X(BID) + ONES(3)
    b = X(BID) + ONES(5)
  NEXT
  Y(BID) = Nope(u) + missing
END KERNEL
PRINT (1
PRINT SUM(1, 2), other
""")
    found = editor.errors(at_least=8)
    assert [(line, text) for line, text, _ in found] == [
        (3, ""),
        (6, "+"),
        (7, "+"),
        (9, "Nope"),
        (9, "missing"),
        (11, "("),
        (12, "SUM(1, 2)"),
        (12, "other"),
    ]
    assert "hint: an axis is given with ALONG" in found[6][2]
    editor.type(MATMUL)
    assert editor.errors() == []


def test_shapes_on_hover_and_as_hints(editor):
    editor.type(MATMUL)
    times = "\N{MULTIPLICATION SIGN}"
    assert editor.hints() == [
        (6, 7, f": 128 {times} 256 F32"),
        (11, 1, f": 1000 {times} 704 F16"),
        (11, 29, f": 704 {times} 304 F16"),
    ]
    assert f"acc: tile 128 {times} 256 F32" in editor.hover("= a|cc\n")
    array = editor.hover("MMA(|A(")
    assert f"A: array M {times} K F16, in tiles of 128 {times} 64" in array
    assert f"A(BID(0), s): tile 128 {times} 64 F16" in array
    assert f"A @ B: array 1000 {times} 304 F32" in editor.hover("A |@ B")
    assert "MMA(a, b, acc" in editor.hover("M|MA")
    assert "TILE " in editor.hover("TI|LE A")
    assert editor.ask("hover", "Each bl|ock") is None


def test_the_program_is_never_run(editor):
    editor.type("""\
FUNCTION Endless()
  WHILE TRUE : WEND
  RETURN 4
END FUNCTION
FUNCTION Writes()
  SAVEARRAY("out.npy", ONES(2)) : PRINT "noise" : INPUT x
  RETURN 4
END FUNCTION
FUNCTION Doubles(n)
  RETURN Doubles(n) + Doubles(n)
END FUNCTION
CONST A = Endless(), B = Writes(), C = ONES(100000, 100000) @ ONES(100000, 100000), D = Doubles(1)
CONST R = INT(RND * 8), Side = 2 * 4
KERNEL K(OUT Y(N))
  GRID 1
  b1 = ONES(B) : c1 = ONES(SIZE(C)) : d1 = ONES(D) : r1 = ONES(R)
  known = ONES(Side) : a1 = ONES(A) + missing
END KERNEL
SAVEARRAY("out.npy", ONES(2))
""")
    assert [text for _, text, _ in editor.errors()] == ["missing"]
    assert editor.hints() == [(16, 4, ": 4 F32"), (17, 7, ": 8 F32")]  # B is 4, whatever is input
    assert list(editor.folder.iterdir()) == []


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_imports_that_cannot_be_read(editor):
    os.mkfifo(editor.folder / "pipe.tbas")
    (editor.folder / "bad.tbas").write_text("x = (\n")
    editor.type('IMPORT "pipe.tbas"\nIMPORT "none.tbas"\nIMPORT "bad.tbas"\nIMPORT "main.tbas"\n')
    messages = [message for _, _, message in editor.errors()]
    wanted = ["it is not a file", "No such file", "bad.tbas has an error"]
    assert all(part in message for part, message in zip(wanted, messages, strict=True))


def test_an_unsaved_import_is_followed(editor):
    editor.type("FUNCTION F(a)\n  RETURN a\nEND FUNCTION\n", "lib.tbas")
    editor.type('IMPORT "lib.tbas"\nPRINT F(1)\n')
    main = editor.uri
    assert editor.errors() == []
    editor.published.clear()
    editor.type("FUNCTION F(a, b)\n  RETURN a\nEND FUNCTION\n", "lib.tbas")
    assert "needs an argument for b" in editor.errors(main)[0][2]


def test_completion_and_signatures(editor):
    editor.type("""\
CONST Side = 4
' Scales it.
FUNCTION Scale(x, by = 2, plus = 0)
  inner = MAX(x, 
  RETURN in
END FUNCTION
outer = Scale(ONES(2, 3), plus := 
PRINT "a b" ' c d
""")  # noqa: W291

    def offered(place):
        return {item.label for item in editor.ask("completion", place)}

    def form(place):
        shown = editor.ask("signatureHelp", place)
        (signature,) = shown.signatures
        start, end = signature.parameters[shown.active_parameter].label
        return signature.label, signature.label[start:end]

    assert {"inner", "by", "Side", "Scale", "MMA", "Softmax", "F16", "FOR"} <= offered("N in|")
    assert "outer" not in offered("N in|") and "inner" not in offered("PRINT |")
    assert "by :=" in offered("3), |")
    assert offered('"a| b') == offered("' c| d") == set()
    assert form("MAX(x, |") == ("MAX(a, b)", "b")
    assert form("ONES(2, |")[1] == "shape…"
    assert form("3), |") == ("Scale(x, by = 2, plus = 0)", "by = 2")
    assert form("plus := |")[1] == "plus = 0"
    assert editor.ask("signatureHelp", "PRINT |") is None


def test_typing_in_a_large_file(editor):
    body = f"  v{{0}} = 1 ' {'-' * 400}\n"
    text = "".join(f"SUB S{n}(a,\n  b{n})\n{body.format(n)}END SUB\n" for n in range(90))
    editor.type(text.replace("v50 = 1", "v50 = 1 : S7(1, "))
    offered = {item.label for item in editor.ask("completion", "S7(1, |")}
    assert {"v50", "b50", "S89", "b7 :="} <= offered and "v49" not in offered
    assert editor.ask("signatureHelp", "S7(1, |").signatures[0].label == "S7(a, b7)"
    assert [line for line, _, _ in editor.errors()] == [203]


def test_definitions(editor):
    (editor.folder / "deep.tbas").write_text("CONST Side = 4\n")
    (editor.folder / "lib.tbas").write_text('IMPORT "deep.tbas"\nSUB Go(by)\nEND SUB\n')
    editor.type('IMPORT "lib.tbas"\nmean = 1\nGO(BY := side + mean + MEAN(Softmax(ONES(2))))\n')

    def found(place):
        where = editor.ask("definition", place)
        name = where.uri.rpartition("/")[2]
        return name, editor.under(where.range, where.uri)

    assert found("G|O(") == ("lib.tbas", "Go")
    assert found("B|Y") == ("lib.tbas", "by")
    assert found("si|de") == ("deep.tbas", "Side")
    assert found("+ me|an") == ("main.tbas", "mean")
    assert found("Soft|max") == ("softmax.tbas", "Softmax")
    assert found('"li|b') == ("lib.tbas", "")
    assert editor.ask("definition", "ME|AN") is None


RENAMED = """\
FUNCTION F({x}({n}), {by} = 1)
  FOR {i} = 0 TO {n} - 1 : {mean} = MEAN({x}) * {by} + Side : NEXT {I}
  RETURN {mean}  ' mean
END FUNCTION
CONST Side = 2
x = 1 : i = F(ONES(2), {BY} := x) : PRINT "by" : DATA by
"""
NAMES = {name: name for name in ("x", "n", "by", "BY", "i", "I", "mean")}


@pytest.mark.parametrize(
    ("place", "names"),
    [("F(|x", "x"), ("TO |n", "n"), ("|BY", "by BY"), ("NEXT |I", "i I"), ("RETURN me|an", "mean")],
)
def test_renaming_keeps_to_its_scope(editor, place, names):
    editor.type(RENAMED.format(**NAMES))
    wanted = RENAMED.format(**NAMES | dict.fromkeys(names.split(), "fresh"))
    assert editor.renamed(place, "fresh") == {"main.tbas": wanted}


@pytest.mark.parametrize(
    ("place", "new", "reason"),
    [
        ("F(|x", "BY", "already means"),
        ("F(|x", "side", "already means"),
        ("FUNCTION |F", "ones", "already means"),
        ("F(|x", "for", "reserved"),
        ("F(|x", "rem", "not a name"),
        ("F(|x", "a b", "not a name"),
        ("F(|x", "x%", "keep the"),
        ("ME|AN", "other", "no name"),
    ],
)
def test_a_renaming_that_would_change_the_meaning_is_refused(editor, place, new, reason):
    editor.type(RENAMED.format(**NAMES))
    with pytest.raises(JsonRpcException, match=reason):
        editor.renamed(place, new)


def test_renaming_crosses_files(editor):
    library = "SUB {0}()\nEND SUB\n"
    user = 'IMPORT "lib.tbas"\n{0} : PRINT Softmax(ONES(2))\n'
    (editor.folder / "lib.tbas").write_text(library.format("Go"))
    (editor.folder / "closed.tbas").write_text(user.format("GO"))
    (editor.folder / "apart.tbas").write_text(library.format("Go"))
    editor.type(user.format("go"))
    assert editor.renamed("g|o :", "Run") == {
        "lib.tbas": library.format("Run"),
        **dict.fromkeys(("main.tbas", "closed.tbas"), user.format("Run")),
    }
    assert len(editor.ask("references", "g|o :", context=lsp.ReferenceContext(False))) == 2
    with pytest.raises(JsonRpcException, match="library"):
        editor.renamed("Soft|max", "Other")


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_odd_characters_shift_no_place(editor, ending):
    text = '\ufeffPRINT "\U0001f600" : t = ONES(2)\n\tPRINT\f"\u2028\U0001f600";\tt; nope\n'
    editor.type(text.replace("\n", ending))
    assert [error[:2] for error in editor.errors()] == [(2, "nope")]
    assert editor.hints() == [(1, 15, ": 2 F32")]
    assert "2 F32" in editor.hover("\t|t;")
    assert editor.renamed(": |t", "u")["main.tbas"] == re.sub(r"\bt\b", "u", text)
    assert editor.ask("semanticTokens/full").data[:10] == (0, 1, 5, 1, 0, 0, 6, 4, 3, 0)


def test_formatting(editor):
    options = lsp.FormattingOptions(2, True)
    editor.type("print 1+2")
    assert [edit.new_text for edit in editor.ask("formatting", options=options)] == [
        "PRINT 1 + 2\n"
    ]
    editor.type("print 1+")
    assert editor.ask("formatting", options=options) is None


def test_half_typed_text_breaks_nothing(editor):
    dice = random.Random(19)
    texts = [path.read_text() for path in sorted(ROOT.glob("programs/*bas"))]
    for turn in range(36):
        editor.type(text := damaged(dice, dice.choice(texts)))
        editor.hints()
        for what in ("hover", "signatureHelp", "definition", "prepareRename") * 2:
            line = dice.randrange(len(rows_of(text)) + 1)
            editor.ask(what, lsp.Position(line, dice.randrange(40)))
        if turn % 6 == 0:
            editor.ask("completion", lsp.Position(line, 5))
            assert not [error for error in editor.errors() if "internal" in error[2]], text
