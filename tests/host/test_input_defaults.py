import pytest

from tests.command import tilebasic


@pytest.mark.parametrize(
    ("given", "printed"),
    [(["a=3"], "3 6 no"), (["a=3", "b=0", "c=yes"], "3 0 yes")],
)
def test_an_input_with_a_default_never_asks(tmp_path, given, printed):
    (tmp_path / "p.tbas").write_text('INPUT a, b = 2 * a, c$ = "no"\nPRINT a; " "; b; " "; c$')
    flags = [word for pair in given for word in ("--input", pair)]
    assert tilebasic(tmp_path / "p.tbas", *flags) == (0, printed + "\n", "")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("INPUT A() = 1", "only a plain name"),
        ("INPUT n = 4\nDIM B(n) : TILE B(2) : B(BID) = 1 : OUTPUT B", "takes no default"),
    ],
)
def test_where_a_default_is_refused(tmp_path, text, complaint):
    (tmp_path / "p.tbas").write_text(text)
    assert complaint in tilebasic(tmp_path / "p.tbas").err
