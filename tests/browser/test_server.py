"""The playground's Python side, without a browser. playground/tests has the tests in one."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tilebasic.browser.content import content_of
from tilebasic.browser.server import Server
from tilebasic.course.folder import Course

TWICE = (
    "KERNEL Twice(X(N), OUT Y(N))\n  TILE X(4), Y(4)\n  v = X(BID)\n  Y(BID) = v * 2\nEND KERNEL\n"
)
HOSTILE = "<img src=x onerror=alert(1)>"


class Client:
    def __init__(self):
        self.outputs, self.lines = [], []
        send = lambda *output: self.outputs.append(output)  # noqa: E731
        self.server = Server(str(Course().folder), send, lambda: self.lines.pop(0))

    def ask(self, action, text, **fields):
        self.outputs.clear()
        named = {} if action in ("submit", "isComplete", "restore") else {"name": "a.tbas"}
        request = {"action": action, "text": text, **named, **fields}
        return json.loads(self.server.handle(json.dumps(request)))

    def shown(self, kind):
        return "".join(text for each, text in self.outputs if each == kind)


@pytest.fixture
def page(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")  # which the server sets
    return Client()


def tags_in(html):
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(html)
    return tags


def views_in(html):
    return re.split(r'<div class="v\d+"', html)[1:]


def test_an_error_is_marked_after_what_was_printed(page):
    (mark,) = page.ask("run", "PRINT 6 * 7\nPRINT 1 + nothing")["marks"]
    assert (mark["from"], mark["to"], page.shown("text")) == ([2, 11], [2, 18], "42\n")
    assert page.shown("error").startswith("a.tbas:2:11: error: ")


def test_a_finding_is_marked(page):
    racy = TWICE.replace("Y(BID) = v * 2", "Y[INT(v)] += 1") + "DEBUG Twice(ONES(8))"
    marks = page.ask("run", racy)["marks"]
    assert any(x["from"][0] == 4 and "race" in x["message"] for x in marks)


def test_input_waits_for_a_line_or_for_stop(page):
    page.lines += ["many", "4", None]
    page.ask("run", "INPUT n\nPRINT n * n")
    assert "try again" in page.shown("text") and page.shown("text").endswith("16\n")
    assert page.ask("run", "INPUT n") is None


def test_programs_are_files_and_new_files_come_back(page):
    programs = {"twice.tbas": TWICE, "../outside.tbas": "PRINT 1"}
    page.ask("run", 'IMPORT "twice.tbas"\nSAVEARRAY("y.npy", Twice(ONES(2)))', programs=programs)
    assert json.loads(page.shown("file"))["name"] == "y.npy"
    assert not Path("../outside.tbas").exists()
    assert page.ask("submit", '10 PRINT 1\nSAVE "b"')["saved"] == {"b.tbas": "10 PRINT 1\n"}
    page.ask("run", 'IMPORT "twice.tbas"', programs={})
    assert "twice.tbas" in page.shown("error")


def test_a_check_gives_the_graders_verdict(page):
    lesson = Course().find("edges")
    failed = page.ask("check", lesson["Starter"].code, lesson="edges")
    assert not failed["passed"] and "6 of 70 cells are wrong" in failed["html"]
    assert page.ask("check", lesson["Solution"].code, lesson="edges")["passed"]
    assert page.ask("check", "KERNEL (", lesson="edges")["marks"][0]["from"][0] == 1


def test_each_block_of_a_trace_has_its_own_view(page):
    page.ask("run", TWICE + "TRACE Twice(ONES(10))")
    views = views_in(page.shown("html"))
    assert [re.findall(r"(?:reads|writes) \w\(\d\)", view) for view in views] == [
        [f"reads X({at})", f"writes Y({at})"] for at in range(3)
    ]
    assert "script" not in tags_in(page.shown("html"))


def test_a_large_trace_makes_a_small_page(page):
    page.ask("run", TWICE + "TRACE Twice(ONES(1600))")
    assert "192 of the 400" in page.shown("html") and len(page.shown("html")) < 250_000


def test_enter_in_a_program_draws_each_step(page):
    text = TWICE.replace("  Y(BID)", f'  PRINT "{HOSTILE}"\n  Y(BID)')
    page.ask("run", text + "ENTER Twice(F32(ARANGE(8))) AT 1")
    views = views_in(page.shown("html"))
    assert [re.search(r"<mark><i> *(\d+)", view)[1] for view in views] == list("2345")
    assert re.findall(r"<td[^>]*>(\d+)<", views[3]) == ["8", "10", "12", "14"]
    assert views[2].count("&lt;img") == 2 and "img" not in tags_in(page.shown("html"))


@pytest.mark.parametrize(
    ("body", "ending"),
    [("WHILE v[0] > 0 : v += 1 : WEND", "is not drawn"), ("v = X(9)", "Subscript out of range")],
)
def test_enter_in_a_program_ends(page, body, ending):
    page.ask(
        "run", TWICE.replace("  Y(BID)", f"IF BID = 0 THEN {body}\nY(BID)") + "ENTER Twice(ONES(8))"
    )
    assert ending in page.shown("html")


def test_the_prompt_steps_and_keeps_its_program(page):
    assert not page.ask("isComplete", TWICE.partition("END")[0])["complete"]
    assert page.ask("isComplete", "PRINT )")["complete"]
    page.ask("restore", TWICE)
    assert page.ask("submit", "ENTER Twice(ONES(8)) AT 1")["paused"] == "Twice block 1"
    page.ask("submit", "STEP 2")
    assert len(views_in(page.shown("html"))) == 2
    assert page.ask("submit", "CONT") == {
        "program": TWICE,
        "paused": "",
        "stopped": False,
        "saved": {},
    }
    page.ask("submit", "LEARN 5")
    assert page.outputs == [("learn", "edges")]


def test_the_editors_tools(page):
    assert page.ask("diagnose", TWICE.replace("v * 2", "w * 2"))["marks"][0]["from"] == [4, 12]
    assert "tile 4" in page.ask("hover", TWICE, line=3, column=3)["html"]
    assert page.ask("format", "print 1+2")["text"] == "PRINT 1 + 2\n"


def test_what_a_lesson_holds_stays_text(tmp_path):
    text = Course().find("edges").path.read_text("utf-8")
    links = "[a](javascript:alert(1)) ![b](https://example.com/b.png) <script>c</script>"
    text = text.replace("Real sizes", f"{HOSTILE} {links}").replace("10 elements", HOSTILE)
    (tmp_path / "01-edges.md").write_text(text.replace("Adding 1", HOSTILE), "utf-8")
    (tmp_path / "course.toml").write_text('format = 1\ntitle = "Mine"', "utf-8")
    (lesson,) = content_of(Course(tmp_path))["lessons"]
    html = "".join([lesson["textHtml"], lesson["pictureHtml"], *lesson["hintsHtml"]])
    assert html.count("&lt;img") == 3 and 'href="javascript' not in html
    assert not tags_in(html) & {"img", "script"}
