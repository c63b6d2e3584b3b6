"""Decodes the event list of a Chrome trace in chunks, so that memory does not grow with the file."""

import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec

from tracegen.errors import InputError
from tracegen.readers.json_repair import mend, tokens
from tracegen.readers.source import Source, cut_short, refusal

E = TypeVar("E")

CHUNK_BYTES = 1 << 18
MAX_PIECE_BYTES = 64 << 20
"""The most that one event, or the text before or after the event list, may take."""

_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LIST_OPENS = re.compile(rb"\s*:\s*\[")
_NEXT_EVENT = re.compile(rb"\s*,\s*\{")
_GUESSES = 64


class TraceEvents(Generic[E]):
    """Yields lists of events. Afterwards `metadata` holds the file's other keys."""

    def __init__(self, source: Source, event: type[E], chunk_bytes: int = CHUNK_BYTES) -> None:
        self._source = source
        self._chunk_bytes = chunk_bytes
        self._decoder = msgspec.json.Decoder(list[event])  # type: ignore[valid-type]
        self._text = b""
        self.metadata: dict[str, Any] = {}

    def __iter__(self) -> Iterator[list[E]]:
        before = self._take_header()
        # After the first chunk the text begins with a comma, so an empty event stands in for the last one.
        opening, closed = b"[", False
        while not closed:
            more = self._fill()
            events = self._take_guessed(opening)
            if events is None:
                end, closed = _last_boundary(self._text)
                if not end and not closed:
                    if not more:
                        raise cut_short(self._source.path)
                    continue
                events = self._decode(self._decoder, opening + self._text[:end] + b"]")
                self._text = self._text[end:]
            yield events if opening == b"[" else events[1:]
            opening = b"[{}"
        while self._fill():
            pass
        rest = before + self._text
        if min((depth for _, depth in tokens(rest[1:])), default=0) >= 0:
            raise cut_short(self._source.path)
        document = self._decode(msgspec.json.Decoder(), rest)
        self.metadata = document if isinstance(document, dict) else {}

    def _fill(self) -> bool:
        """Read on. A piece that outgrows a chunk doubles, which keeps the time spent rescanning it linear."""
        if len(self._text) > MAX_PIECE_BYTES:
            raise self._damaged(f"one entry is longer than {MAX_PIECE_BYTES >> 20} MiB")
        more = self._source.read(max(self._chunk_bytes, len(self._text)))
        self._text += more
        return bool(more)

    def _take_header(self) -> bytes:
        """Remove and return the text up to the bracket that opens the event list."""
        while self._fill():
            self._text = self._text.lstrip()
            for token, depth in tokens(self._text):
                opens = token if token.start() == 0 and token[0] == b"[" else None
                if depth == 1 and token[0] == b'"traceEvents"':
                    opens = _LIST_OPENS.match(self._text, token.end())
                if opens:
                    header, self._text = self._text[: opens.end()], self._text[opens.end() :]
                    return header
                if depth == 0:
                    remedy = "give the file that torch.profiler's export_chrome_trace writes"
                    raise refusal(self._source.path, "this JSON has no traceEvents list", remedy)
        raise cut_short(self._source.path)

    def _take_guessed(self, opening: bytes) -> list[E] | None:
        """Cut at the last `}, {` without scanning. Text cut inside an event never decodes."""
        end = len(self._text)
        for _ in range(_GUESSES):
            end = self._text.rfind(b"}", 0, end)
            if end < 0:
                break
            if _NEXT_EVENT.match(self._text, end + 1):
                try:
                    events = self._decoder.decode(b"".join((opening, memoryview(self._text)[: end + 1], b"]")))
                except _UNDECODABLE:
                    break
                self._text = self._text[end + 1 :]
                return events
        return None

    def _decode(self, decoder: msgspec.json.Decoder[Any], text: bytes) -> Any:
        try:
            return decoder.decode(text)
        except _UNDECODABLE:
            pass
        try:
            return decoder.decode(mend(text))
        except _UNDECODABLE as error:
            # The error's position counts from the chunk, so it would mislead.
            raise self._damaged(re.sub(r" \(byte \d+\)|\$\[\d+\]\.?", "", str(error))) from None

    def _damaged(self, detail: str) -> InputError:
        return refusal(self._source.path, f"the profile is damaged ({detail})", "export it again")


def _last_boundary(text: bytes) -> tuple[int, bool]:
    """Where the last whole event in `text` ends, or where the list does, and whether it is the list."""
    end = 0
    for token, depth in tokens(text):
        if depth < 0:
            return token.start(), True
        if depth == 0 and token[0] == b"}":
            end = token.end()
    return end, False
