"""Markdown as HTML in which nothing can run, and nothing is fetched."""

import re
from functools import cache

from markdown_it import MarkdownIt


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(re.match("https?://", url))


@cache
def _markdown() -> MarkdownIt:
    return _Markdown("commonmark", {"html": False}).enable("table").disable("image")


def to_html(markdown: str) -> str:
    return str(_markdown().render(markdown))
