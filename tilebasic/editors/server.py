"""`tilebasic lsp`: the Language Server Protocol, on standard input and output."""

import asyncio
import logging
import os
import re
import sys
import time
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar

from lsprotocol import types as lsp
from pygls import uris
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from tilebasic.editors.assistance import Assistant
from tilebasic.editors.colours import roles
from tilebasic.editors.diagnostics import find_errors
from tilebasic.editors.formatting import formatted
from tilebasic.editors.project import Place, Project, without_bodies
from tilebasic.editors.renaming import Usage
from tilebasic.errors import Span, TileBasicError
from tilebasic.syntax import ast

_F = TypeVar("_F", bound=Callable[..., Any])

_PAUSE = 0.1  # seconds after a change, in which another may come before errors are looked for
_PATIENCE = 0.3  # seconds after which the errors found so far are sent
_LARGE = 30_000  # characters, which take about as long to parse as the pause
_KINDS = {
    "argument": lsp.CompletionItemKind.Property,
    "variable": lsp.CompletionItemKind.Variable,
    "constant": lsp.CompletionItemKind.Constant,
    "function": lsp.CompletionItemKind.Function,
    "type": lsp.CompletionItemKind.Class,
    "keyword": lsp.CompletionItemKind.Keyword,
}
_COLOURS = {"builtin": "function", **{x: x for x in ("keyword", "number", "string", "comment")}}


@lru_cache(maxsize=16)
def _rows(text: str) -> list[str]:
    """As the protocol counts them. pygls would also end one at a form feed or at U+2028."""
    return re.split(r"\r\n?|\n", text)


def _path(uri: str) -> str:
    """A file that has never been saved has none, and its URI stands in."""
    return uris.to_fs_path(uri) or uri.replace("/", "")


class Server(LanguageServer):
    def __init__(self) -> None:
        whole = lsp.TextDocumentSyncKind.Full
        super().__init__("tilebasic", "", text_document_sync_kind=whole)
        self._uris: dict[str, str] = {}  # of the open files, by their real paths
        self._texts: dict[str, str] = {}
        self._assistants: dict[str, Assistant] = {}
        self._unchecked: list[str] = []
        self._checking: asyncio.Task[None] | None = None

    # ------------------------------------------------------------ files

    def take_change(self, uri: str, is_open: bool = True) -> None:
        """Forget what is known of the file and of those that import it, and check them again."""
        path = os.path.realpath(_path(uri))
        self._uris.pop(path, None)
        self._texts = {other: self._texts[other] for other in self._uris}
        stale = [other for other in self._uris.values() if self._may_import(other, path)]
        if is_open:
            self._uris[path] = uri
            self._texts[path] = self.workspace.get_text_document(uri).source
        for other in (uri, *stale):
            self._assistants.pop(other, None)
        waiting = dict.fromkeys((uri, *stale, *self._unchecked))
        self._unchecked = [other for other in waiting if other in self._uris.values()]
        if self._checking:
            self._checking.cancel()
        self._checking = asyncio.ensure_future(self._check())

    def _may_import(self, uri: str, path: str) -> bool:
        project = self._assistants[uri].project if uri in self._assistants else None
        if project is None or project.import_errors:
            return True
        return any(os.path.realpath(file.path) == path for file in project.files)

    def assistant(self, uri: str) -> Assistant:
        known = self._assistants.get(uri)
        if known is None or not known.project.is_current():
            known = self._assistants[uri] = Assistant(Project(_path(uri), self._texts))
        known.project.unsaved = self._texts
        return known

    async def _check(self) -> None:
        longest = max(map(len, self._texts.values()), default=0)
        await asyncio.sleep(_PAUSE * max(longest / _LARGE, 1))
        while self._unchecked:
            uri, errors, sent = self._unchecked[0], list[TileBasicError](), time.monotonic()
            try:
                for batch in find_errors(self.assistant(uri).project):
                    errors += batch
                    if time.monotonic() > sent + _PATIENCE and batch:
                        self.publish(uri, errors)
                        sent = time.monotonic()
                    await asyncio.sleep(0.001)  # in which requests are answered
            except Exception as error:
                errors.append(TileBasicError.of(error))
            self.publish(uri, errors)
            del self._unchecked[0]

    def publish(self, uri: str, errors: list[TileBasicError]) -> None:
        start = lsp.Position(0, 0)
        diagnostics = [
            lsp.Diagnostic(
                range=self.range(error.span) if error.span else lsp.Range(start, start),
                message=error.message + (error.hint and f"\nhint: {error.hint}"),
                severity=lsp.DiagnosticSeverity.Error,
                source="tilebasic",
                related_information=[
                    lsp.DiagnosticRelatedInformation(self.location(span), text)
                    for text, span in error.notes
                ],
            )
            for error in errors
        ]
        version = self.workspace.get_text_document(uri).version
        self.text_document_publish_diagnostics(
            lsp.PublishDiagnosticsParams(uri=uri, diagnostics=diagnostics, version=version)
        )

    # ------------------------------------------------------------ places

    def units(self, text: str) -> int:
        return int(self.workspace.position_codec.client_num_units(text))

    def at(self, request: Any, is_typing: bool = False) -> tuple[Assistant, Place]:
        """While typing in a large file, the bodies of the other definitions are not parsed."""
        uri, position = request.text_document.uri, request.position
        text = self._texts.get(path := os.path.realpath(_path(uri)), "")
        if is_typing and len(text) > _LARGE and uri not in self._assistants:
            text = "\n".join(without_bodies(_rows(text), position.line))
            assistant = Assistant(Project(_path(uri), self._texts | {path: text}))
        else:
            assistant = self.assistant(uri)
        row = "".join(_rows(assistant.file.text)[position.line : position.line + 1])
        count = units = 0
        while count < len(row) and units < position.character:
            count, units = count + 1, units + self.units(row[count])
        has_mark = position.line == 0 and count and row[0] == "\ufeff"
        return assistant, (position.line + 1, count + 1 - bool(has_mark))

    def range(self, span: Span) -> lsp.Range:
        text = self._texts.get(os.path.realpath(span.source.name), span.source.text)
        rows = _rows(text)

        def position(line: int, column: int) -> lsp.Position:
            if line > len(rows):
                return lsp.Position(len(rows) - 1, self.units(rows[-1]))
            column += line == 1 and text.startswith("\ufeff")
            return lsp.Position(line - 1, self.units(rows[line - 1][: column - 1]))

        return lsp.Range(position(span.line, span.column), position(span.end_line, span.end_column))

    def location(self, span: Span) -> lsp.Location:
        path = os.path.realpath(span.source.name)
        return lsp.Location(self._uris.get(path) or uris.from_fs_path(path) or "", self.range(span))

    def usage(self, request: Any) -> Usage:
        assistant, place = self.at(request)
        roots = (*self.workspace.folders, self.workspace.root_uri)
        folders = [path for root in roots if root and (path := uris.to_fs_path(root))]
        return Usage(assistant.project, place, folders)


server = Server()


def serve(version: str) -> None:
    server.protocol.server_info = lsp.ServerInfo("tilebasic", version)
    logging.getLogger("pygls.protocol.json_rpc").addFilter(  # a refusal is no fault
        lambda record: not (record.exc_info and record.exc_info[0] is _Refused)
    )
    with open(sys.stdout.fileno(), "wb", closefd=False) as output:  # which pygls closes
        server.start_io(stdout=output)


class _Refused(JsonRpcException):
    CODE = lsp.LSPErrorCodes.RequestFailed.value


def _request(method: str, options: object = None) -> Callable[[_F], _F]:
    """An error of ours is the reply, as a message for the user."""

    def register(answer: _F) -> _F:
        @wraps(answer)
        def guarded(request: Any) -> Any:
            try:
                return answer(request)
            except TileBasicError as error:
                raise _Refused(error.message) from None

        server.feature(method, options)(guarded)
        return answer

    return register


def _markdown(text: str) -> lsp.MarkupContent:
    return lsp.MarkupContent(lsp.MarkupKind.Markdown, text)


@server.feature(lsp.TEXT_DOCUMENT_DID_OPEN)
@server.feature(lsp.TEXT_DOCUMENT_DID_CHANGE)
@server.feature(lsp.TEXT_DOCUMENT_DID_SAVE)
def changed(request: Any) -> None:
    server.take_change(request.text_document.uri)


@server.feature(lsp.TEXT_DOCUMENT_DID_CLOSE)
def closed(request: lsp.DidCloseTextDocumentParams) -> None:
    server.take_change(request.text_document.uri, is_open=False)
    server.publish(request.text_document.uri, [])


@_request(lsp.TEXT_DOCUMENT_HOVER)
def hover(request: lsp.HoverParams) -> lsp.Hover | None:
    assistant, place = server.at(request)
    found = assistant.hover(place)
    return lsp.Hover(_markdown(found[0]), server.range(found[1])) if found else None


@_request(lsp.TEXT_DOCUMENT_INLAY_HINT)
def hints(request: lsp.InlayHintParams) -> list[lsp.InlayHint]:
    lines = request.range.start.line + 1, request.range.end.line + 1
    return [
        lsp.InlayHint(
            position=server.range(span).end,
            label=f": {fact}",
            kind=lsp.InlayHintKind.Type,
            tooltip=fact.remark or None,
        )
        for span, fact in server.assistant(request.text_document.uri).hints(*lines)
    ]


@_request(lsp.TEXT_DOCUMENT_COMPLETION)
def completions(request: lsp.CompletionParams) -> list[lsp.CompletionItem]:
    assistant, place = server.at(request, is_typing=True)
    token = assistant.file.token_at(place)
    typed = place[1] - token.column if token and token[0].isalpha() else 0
    end = request.position  # editors do not all count $ and % as part of a word
    start = lsp.Position(end.line, end.character - typed)
    return [
        lsp.CompletionItem(
            label=offer.label,
            kind=_KINDS[offer.kind],
            detail=offer.detail or None,
            sort_text=f"{at:05}",
            text_edit=lsp.TextEdit(lsp.Range(start, end), offer.label),
        )
        for at, offer in enumerate(assistant.completions(place))
    ]


@_request(lsp.TEXT_DOCUMENT_SIGNATURE_HELP, lsp.SignatureHelpOptions(["(", ","]))
def signature(request: lsp.SignatureHelpParams) -> lsp.SignatureHelp | None:
    assistant, place = server.at(request, is_typing=True)
    if (form := assistant.call_form(place)) is None:
        return None
    parameters = [
        lsp.ParameterInformation((server.units(form.text[:start]), server.units(form.text[:end])))
        for start, end in form.parameters
    ]
    shown = lsp.SignatureInformation(form.text, _markdown(form.description), parameters)
    return lsp.SignatureHelp([shown], 0, max(form.active, 0))


@_request(lsp.TEXT_DOCUMENT_DEFINITION)
def definition(request: lsp.DefinitionParams) -> lsp.Location | None:
    assistant, place = server.at(request)
    if (use := assistant.symbols.use_at(place)) and use.origin:
        return server.location(use.origin.span)
    for node in assistant.file.program.body:
        if isinstance(node, ast.Import) and node.span.line == place[0]:
            file = assistant.project.imported.get(node)
            return server.location(Span(file.program.source, 1, 1, 1, 1)) if file else None
    return None


@_request(lsp.TEXT_DOCUMENT_REFERENCES)
def references(request: lsp.ReferenceParams) -> list[lsp.Location] | None:
    assistant, place = server.at(request)
    if not (use := assistant.symbols.use_at(place)) or not use.origin:
        return None
    left_out = None if request.context.include_declaration else server.location(use.origin.span)
    found = map(server.location, server.usage(request).spans)
    return [location for location in found if location != left_out]


@_request(lsp.TEXT_DOCUMENT_PREPARE_RENAME)
def prepare_rename(request: lsp.PrepareRenameParams) -> lsp.Range | None:
    assistant, place = server.at(request)
    use = assistant.symbols.use_at(place)
    return server.range(use.name.span) if use and use.origin else None


@_request(lsp.TEXT_DOCUMENT_RENAME)
def rename(request: lsp.RenameParams) -> lsp.WorkspaceEdit:
    usage, changes = server.usage(request), dict[str, list[lsp.TextEdit]]()
    usage.check_renaming(request.new_name)
    for location in map(server.location, usage.spans):
        changes.setdefault(location.uri, []).append(lsp.TextEdit(location.range, request.new_name))
    return lsp.WorkspaceEdit(changes=changes)


@_request(
    lsp.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, lsp.SemanticTokensLegend([*_COLOURS.values()], [])
)
def colours(request: lsp.SemanticTokensParams) -> lsp.SemanticTokens:
    """Each is five numbers, the first two relative to the one before."""
    data, last, kinds = list[int](), (0, 0), list(_COLOURS)
    for line, row in enumerate(_rows(server.assistant(request.text_document.uri).file.text)):
        start = 0
        for _, role, text in roles(row):
            length = server.units(text)
            if role in kinds:
                step = start - last[1] * (line == last[0])
                data += line - last[0], step, length, kinds.index(role), 0
                last = line, start
            start += length
    return lsp.SemanticTokens(data)


@_request(lsp.TEXT_DOCUMENT_FORMATTING)
def format_document(request: lsp.DocumentFormattingParams) -> list[lsp.TextEdit] | None:
    file = server.assistant(request.text_document.uri).file
    if file.parsed.errors or (text := formatted(file.text, file.path)) == file.text:
        return None
    rows = _rows(file.text)
    end = lsp.Position(len(rows) - 1, server.units(rows[-1]))
    return [lsp.TextEdit(lsp.Range(lsp.Position(0, 0), end), text)]
