"""HTML for a row of buttons, of which the chosen one decides which view is shown.

It needs no script, so it works in a notebook and in a saved page. Each button is a radio button,
which gives it the arrow keys, and a CSS rule for each shows its view:

    .picker:has(.k2 :checked) .v2 { display: block }
"""

from collections.abc import Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple

from tilebasic.render.colours import distinct
from tilebasic.render.panels import Sketch

_MOST_CELLS = 64  # along an axis of a map
_MAP_SIDE, _LARGEST_CELL = 256, 24  # in pixels

STYLE = """
& .picker { display: flex; flex-wrap: wrap; gap: .6em 2em; margin: .5em 0; position: relative; }
& .buttons { display: flex; flex-wrap: wrap; gap: 3px; align-content: start; max-width: 100%; }
& .buttons[style] { display: grid; overflow-x: auto; justify-content: start; padding: 3px; }
& .buttons label { margin: 0; padding: 4px 6px; min-width: 2.2em; box-sizing: border-box;
  border-radius: 4px; background: #8882; text-align: center; cursor: pointer;
  font: 12px/1.5 var(--mono, ui-monospace, Menlo, Consolas, monospace); }
& .buttons label:hover { background: #3080dc55; }
& .buttons label:has(:checked) { background: #2468c0; color: #fff; }
& .buttons label:has(:focus-visible) { outline: 2px solid #3080dc; outline-offset: 1px; }
& .buttons input { float: left; opacity: 0; width: 0; height: 0; margin: 0; }
& .views { flex: 1 1 auto; min-width: 0; }
& .views > * { display: none; }
& .views .row { margin: .2em 0; }
& .meaning { white-space: nowrap; }
& .key { display: inline-block; width: .85em; height: .85em; margin: 0 .35em -.08em 0;
  border-radius: 2px; }
& .steps { flex-direction: column; flex-wrap: nowrap; }
& .steps .views { flex: none; }
& .steps .buttons { padding-left: 140px; }
& .steps .buttons::before, & .steps .buttons::after,
& .steps label:has(+ * :checked)::before, & .steps label:has(:checked) + *::before {
  position: absolute; top: 0; left: 0; width: 62px; border-radius: 4px; content: "Back";
  font: 600 12px/26px var(--sans, system-ui, sans-serif); text-align: center; }
& .steps .buttons::before, & .steps .buttons::after { background: #8883; opacity: .5; }
& .steps .buttons::after, & .steps label:has(:checked) + *::before { content: "Step"; left: 66px; }
& .steps label::before { background: #2468c0; color: #fff; z-index: 1; }
& .beside { margin: .3em 0; display: flex; flex-wrap: wrap; gap: .6em 1.6em; align-items: start; }
& .beside > * { flex: 1 1 auto; min-width: 0; margin: 0; }
& .beside > .listing { flex: 9 1 19em; max-width: max-content; padding: .3em 0; display: grid;
  border: 1px solid #8884; border-radius: 6px; font-size: 12px; }
& .listing > * { padding: 0 .8em 0 calc(.4em + 7ch); text-indent: -7ch; white-space: pre-wrap;
  border-left: 3px solid transparent; }
& .listing > mark { color: inherit; background: #3080dc2c; border-color: #3080dc; }
& .listing i { font-style: normal; opacity: .55; }
"""


class Choice(NamedTuple):
    label: str  # on the button
    name: str  # for a screen reader
    view: str  # in HTML


def picker(
    choices: Sequence[Choice], kind: str, columns: int = 0, previews: bool = False, chosen: int = 0
) -> str:
    """With `previews`, pointing at a button shows its view too."""
    resting = f".{kind}:not(:has(label:hover))" if previews else f".{kind}"
    rules = [f"{resting}:has(.k{at} :checked) .v{at}" for at in range(len(choices))]
    rules += (f".{kind}:has(.k{at}:hover) .v{at}" for at in range(len(choices) * previews))
    buttons = "".join(
        f'<label class="k{at}"><input type="radio" name="view" aria-label="{escape(choice.name)}"'
        f"{' checked' * (at == chosen)}>{escape(choice.label)}</label>"
        for at, choice in enumerate(choices)
    )
    # A viewer that strips styles shows only the view that is not hidden.
    views = "".join(
        f'<div class="v{at}"{" hidden" * (at != chosen)}>{choice.view}</div>'
        for at, choice in enumerate(choices)
    )
    grid = f' style="grid-template-columns:repeat({columns},auto)"' if columns else ""
    return (
        f'<form method="dialog" class="picker {kind}">'
        f"<style>{','.join(f'.tilebasic {rule}' for rule in rules)}{{display:block!important}}"
        f'</style><div class="buttons" role="radiogroup"{grid}>{buttons}</div>'
        f'<div class="views">{views}</div></form>'
    )


def meaning(text: str, group: int) -> str:
    """An entry in the key to a map's colours."""
    swatch = f'<span class="key" style="background:#{distinct(group).tobytes().hex()}"></span>'
    return f'<span class="meaning">{swatch}{escape(text)}</span>'


def lit_map(sketch: Sketch) -> str:
    """As SVG with a dashed line for each run of cells, since a picker holds hundreds of maps."""
    codes = sketch.shrunk(_MOST_CELLS, _MOST_CELLS)
    height, width = codes.shape
    side = min(_MAP_SIDE // max(height, width), _LARGEST_CELL)
    dashes = f'stroke-width="{side - 1}" stroke-dasharray="{side - 1} 1"'
    runs: dict[int, list[str]] = {}
    for y, row in enumerate(codes.tolist()):
        x = 0
        for code, run in groupby(row):
            length = side * len(list(run))
            runs.setdefault(code, []).append(f"M{x} {(y + 0.5) * side - 0.5:g}h{length}")
            x += length
    inks = ["#8883" if g < 0 else f"#{distinct(g).tobytes().hex()}" for g in sketch.groups]
    paths = "".join(f'<path stroke="{inks[code]}" d="{"".join(d)}"/>' for code, d in runs.items())
    size = f'width="{width * side}" height="{height * side}"'
    box = f'viewBox="0 0 {width * side} {height * side}"'
    return f'<svg aria-hidden="true" {size} {box} {dashes}>{paths}</svg>'
