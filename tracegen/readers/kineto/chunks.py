"""Decodes the event list of a Chrome trace in chunks, so that memory does not grow with the file.

It also mends the almost-JSON that some PyTorch versions write. Valid JSON keeps its meaning.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tracegen.readers import limits
from tracegen.readers.kineto.events import Event
from tracegen.readers.source import Source, cut_short, refusal
from tracegen.system.errors import InputError

CHUNK_BYTES = 1 << 19
MAX_PIECE_BYTES = 64 << 20
"""The most that one event, or the text before or after the event list, may take."""
_BYTES_PER_EVENT = range(16, 8 << 10)
"""A file whose events are smaller or larger on average is padded. This holds from `MAX_PIECE_BYTES` on."""
_MENDED_PER_EVENT = 200

_DECODER = msgspec.json.Decoder(list[Event])
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_LIST_OPENS = re.compile(rb"\s*:\s*\[")
_NEXT_EVENT = re.compile(rb"\s*,\s*\{")
_GUESSES = 64
_BYTE = re.compile(r" \(byte (\d+)\)")

# A backslash before a quote escapes it, except where only a path's last character makes sense.
_AFTER_VALUE = rb'(?:,?[ \t]*[\r\n]|,\s*"[A-Za-z][\w ]*"\s*:)'
_OPEN_STRING = rb'"(?:[^"\\]++|\\(?="' + _AFTER_VALUE + rb")|\\.?)*+"

_LONGEST_BROKEN = 1 << 16
"""How far the next quote is looked for in a string with unescaped quotes."""

_MOST_QUOTES = 256
"""How many quotes such a string may hold. Without this limit, a file of many broken strings takes minutes."""

_EVENT_KEYS = b"ph|cat|pid|tid|ts|dur|args"
_KEY = rb'(?:\b(?:%(keys)b)"\s*:|"(?:%(keys)b)(?::|"\s+["\d\[{]))'
"""One of these keys, even if it has lost a quote or its colon."""
_GOES_ON = rb'\s*+,[\s,]*+"(?:[^"\\]|\\.)*+"\s*:|(?:[\s,]*+[\]}])++\s*+(?:,|\Z)'
"""What follows the value of a key in JSON: the next key, or closing brackets and a comma."""
_BROKEN = (
    # The key, what follows its closing quote, and the keys that it never holds, since that would hide damage.
    (rb'"name"', rb'\s*,\s*"(?:%b)"\s*:' % _EVENT_KEYS, _EVENT_KEYS + b"|traceEvents"),
    (rb'"Call stack"', rb',\s*"[A-Z][\w ]*"\s*:|\s*\n\s*\}', _EVENT_KEYS),
    (rb'"', _GOES_ON, _EVENT_KEYS + b"|traceEvents|name|correlation|device|stream|grid|block"),
)
"""Values with unescaped quotes. Names and frames may hold code or JSON, so only what PyTorch writes next ends them."""


def _broken_string(key: bytes, follows: bytes, never: bytes) -> bytes:
    no_key = b"(?!%b)" % (_KEY % {b"keys": never})
    text = rb'(?:%b[^"]){0,%d}+' % (no_key, _LONGEST_BROKEN)
    opening = rb'"(?:(?<=%b: ")|(?<=%b:"))' % (key, key)
    return rb'%b%b(?:%b"%b){0,%d}?"(?=%b)' % (opening, text, no_key, text, _MOST_QUOTES, follows)


_STRING = b"|".join(
    (_OPEN_STRING + rb'"(?=' + _GOES_ON + b")", *(_broken_string(*kind) for kind in _BROKEN), _OPEN_STRING + b'"?')
)
_TOKEN = re.compile(rb'(?=["\[\]{}])(?:' + _STRING + rb"|[\[\]{}])", re.DOTALL)
_MENDABLE = (
    rb'(?s)(?=["iInN:,\[{-])(?:'
    + _STRING
    + rb"|-?\b(?:inf|nan|Infinity|NaN)\b|:(?=\s*+[,}])|,(?=\s*+[,\]}])|[\[{](?:\s*+,)++)"
)
"""Compiled when it is first used, since most files need no mending."""
_PUNCTUATION = {b":": b":null", b",": b"", b"[": b"[", b"{": b"{"}
"""What an empty value, a comma too many, and commas after an opening bracket become."""
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_PLAIN = re.compile(rb'"[ !#-\[\]-~]*"')
_UNSETTLED = _LONGEST_BROKEN + 1024
"""So near the end of what was read, a quote may still turn out to lie inside a string."""


class TraceEvents:
    """Yields lists of events. Afterwards `metadata` holds the file's other keys."""

    def __init__(self, source: Source, chunk_bytes: int) -> None:
        self._source = source
        self._chunk_bytes = chunk_bytes
        self._header = self._text = b""
        self._bytes_read = self._lines_read = self._events_read = self._values_mended = 0
        self._after_header = (0, 0)
        self.metadata: dict[str, Any] = {}

    def __iter__(self) -> Iterator[list[Event]]:
        # Once glibc has freed a block this large, it stops handing each chunk's memory back to the system.
        bytes(16 * CHUNK_BYTES)
        self._take_header()
        # After the first chunk the text begins with a comma, so an empty event stands in for the last one.
        opening, closed = b"[", False
        while not closed:
            more = self._fill()
            events = self._take_guessed(opening)
            if events is None:
                end, closed = self._last_boundary(len(self._text) - _UNSETTLED * more)
                if not end and not closed:
                    if not more:
                        raise self._unfinished(opening)
                    continue
                events = self._decode(_events, opening, self._text[:end] + b"]")
                self._text = self._text[end:]
            if opening != b"[":
                del events[0]
            self._count(len(events))
            yield events
            opening = b"[{}"
        while self._fill():
            pass
        if min((depth for _, depth in self._tokens((self._header + self._text)[1:])), default=0) >= 0:
            raise self._unfinished(self._header)
        document = self._decode(msgspec.json.Decoder(float_hook=float).decode, self._header, self._text)
        self.metadata = document if isinstance(document, dict) else {}

    def _count(self, events: int) -> None:
        self._events_read += events
        size, least, most = self._before_text()[1], _BYTES_PER_EVENT.start, _BYTES_PER_EVENT.stop
        if size > MAX_PIECE_BYTES + most * self._events_read or least * self._events_read > size + MAX_PIECE_BYTES // 8:
            cause = f"it is mostly padding: its events average less than {least} bytes or more than {most:,}"
            raise refusal(self._source.path, cause, "give the file as the profiler wrote it")

    def _tokens(self, text: bytes, in_list: bool = False) -> Iterator[tuple[re.Match[bytes], int]]:
        """`_tokens` within the limits. In the event list, they hold for each event."""
        count = 0
        for token, depth in _tokens(text):
            count = 0 if in_list and depth == 0 and token[0] == b"}" else count + 1
            if depth > limits.JSON_DEPTH:
                raise too_deep(self._source.path)
            if count > limits.JSON_ITEMS:
                raise self._too_many_items()
            yield token, depth

    def _too_many_items(self) -> InputError:
        return self._damaged(f"one entry has more than the limit of {limits.JSON_ITEMS:,} values", b"", 0)

    def _last_boundary(self, limit: int) -> tuple[int, bool]:
        """Where the last whole event before `limit` ends, or where the list does, and whether it is the list."""
        end = 0
        for token, depth in self._tokens(self._text, in_list=True):
            if token.start() >= limit:
                break
            if depth < 0:
                return token.start(), True
            if depth == 0 and token[0] == b"}":
                end = token.end()
        return end, False

    def _fill(self) -> bool:
        """Read on. A piece that outgrows a chunk doubles, which keeps the time spent rescanning it linear."""
        if len(self._text) > MAX_PIECE_BYTES:
            raise self._damaged(f"one entry is longer than {MAX_PIECE_BYTES >> 20} MiB", b"", 0)
        if len(self._text) > limits.JSON_ITEMS and self._text.count(b",") > limits.JSON_ITEMS:
            raise self._too_many_items()
        more = self._source.read(max(self._chunk_bytes, len(self._text)))
        self._bytes_read += len(more)
        self._lines_read += int(np.count_nonzero(np.frombuffer(more, np.uint8) == ord("\n")))  # bytes.count is slower
        self._text += more
        return bool(more)

    def _take_header(self) -> None:
        """Set aside the text up to the bracket that opens the event list."""
        while self._fill():
            self._text = self._text.lstrip()
            for token, depth in self._tokens(self._text):
                opens = token if token.start() == 0 and token[0] == b"[" else None
                if depth == 1 and token[0] == b'"traceEvents"':
                    opens = _LIST_OPENS.match(self._text, token.end())
                if opens:
                    self._header, self._text = self._text[: opens.end()], self._text[opens.end() :]
                    self._after_header = self._before_text()
                    return
                if depth == 0:
                    remedy = "give the file that torch.profiler's export_chrome_trace writes"
                    raise refusal(self._source.path, "this JSON has no traceEvents list", remedy)
        raise self._unfinished(b"")

    def _take_guessed(self, opening: bytes) -> list[Event] | None:
        """Cut at the last `}, {` without scanning. Text cut inside an event never decodes."""
        end = len(self._text)
        for _ in range(_GUESSES):
            end = self._text.rfind(b"}", 0, end)
            if end < 0:
                break
            if _NEXT_EVENT.match(self._text, end + 1):
                try:
                    events = _DECODER.decode(b"".join((opening, memoryview(self._text)[: end + 1], b"]")))
                except _UNDECODABLE:
                    break
                self._text = self._text[end + 1 :]
                return events
        return None

    def _decode(self, decode: Callable[[bytes], Any], opening: bytes, text: bytes) -> Any:
        """Decode `opening` and `text`, which is the start of what has not been taken yet."""
        with suppress(*_UNDECODABLE):
            return decode(opening + text)
        self._values_mended += text.count(b",")
        if self._values_mended > 2 * limits.JSON_ITEMS + _MENDED_PER_EVENT * self._events_read:
            raise self._damaged("it has too many values to repair", b"", 0)
        try:
            return decode(mend(opening + text))
        except _UNDECODABLE as error:
            found = _BYTE.search(str(error))
            offset = _offset_before_mending(opening + text, int(found[1])) - len(opening) if found else 0
            raise self._damaged(_BYTE.sub("", str(error)), opening, offset) from None

    def _unfinished(self, opening: bytes) -> InputError:
        """The error for brackets that never close. Damage further up does that too."""
        try:
            self._decode(_decode_to_the_cut, opening, self._text)
        except InputError as error:
            return error
        return cut_short(self._source.path, f"at line {self._lines_read + 1:,}, byte {self._bytes_read:,}")

    def _before_text(self) -> tuple[int, int]:
        """How many line breaks and bytes of the file lie before what has not been taken yet."""
        return self._lines_read - self._text.count(b"\n"), self._bytes_read - len(self._text)

    def _damaged(self, detail: str, opening: bytes, offset: int) -> InputError:
        """`offset` counts from the start of what has not been taken yet. A negative one lies in `opening`."""
        if offset < 0:
            (lines, size), text = self._after_header, opening
            lines -= opening[offset:].count(b"\n")
        else:
            (lines, size), text = self._before_text(), self._text
            lines += text.count(b"\n", 0, offset)
        near = (text[:offset][-30:] + text[offset:][:30]).decode(errors="replace")
        place = f"at line {lines + 1:,}, byte {size + offset + 1:,}, near {' '.join(near.split())!r}"
        return refusal(self._source.path, f"the profile is damaged {place} ({detail})", "mend it or export it again")


def _events(text: bytes) -> list[Event]:
    try:
        return _DECODER.decode(text)
    except msgspec.ValidationError:
        return [_fitting(entry) for entry in msgspec.json.decode(text, type=list[msgspec.Raw])]


def _fitting(entry: msgspec.Raw) -> Event:
    """An event without the values that have the wrong type, such as a list for a name."""
    with suppress(msgspec.ValidationError):
        return msgspec.json.decode(entry, type=Event)
    fitting = {}
    with suppress(msgspec.ValidationError):
        for key, value in msgspec.json.decode(entry, type=dict[str, msgspec.Raw]).items():
            with suppress(msgspec.ValidationError):
                msgspec.json.decode(msgspec.json.encode({key: value}), type=Event)
                fitting[key] = value
    return msgspec.json.decode(msgspec.json.encode(fitting), type=Event)


def _decode_to_the_cut(text: bytes) -> None:
    """Raise the decoder's error, unless all that it finds wrong is that the text ends."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        if (found := _BYTE.search(str(error))) and int(found[1]) < len(text) - len("-Infinity"):
            raise


def too_deep(path: Path) -> InputError:
    """Make the error for JSON that is nested beyond the limit."""
    cause = f"its JSON is nested deeper than the limit of {limits.JSON_DEPTH} levels"
    return refusal(path, cause, "give the file as the profiler wrote it")


def is_too_deep(text: bytes) -> bool:
    """Whether a JSON value is nested beyond the limit."""
    could_be = text.count(b"[") + text.count(b"{") > limits.JSON_DEPTH
    return could_be and any(depth > limits.JSON_DEPTH for _, depth in _tokens(text))


def _tokens(text: bytes) -> Iterator[tuple[re.Match[bytes], int]]:
    """Yield each string and bracket in the text, with the depth of nesting after it."""
    depth = 0
    for match in _TOKEN.finditer(text):
        depth += _STEPS.get(text[match.start()], 0)
        yield match, depth


def mend(text: bytes) -> bytes:
    """Escape stray quotes, backslashes and control characters, replace bad UTF-8, and drop stray commas.

    Empty values, `inf` and `nan` become null.
    """
    return re.sub(_MENDABLE, _mend_token, text)


def _offset_before_mending(text: bytes, offset: int) -> int:
    """Return the place in `text` of the byte at `offset` in `mend(text)`."""
    for match in re.finditer(_MENDABLE, text):
        if match.start() >= offset:
            break
        offset = max(offset - len(_mend_token(match)) + len(match[0]), match.start())
    return offset


def _mend_token(match: re.Match[bytes]) -> bytes:
    token = match[0]
    if _PLAIN.fullmatch(token):
        return token
    if not token.startswith(b'"'):
        return _PUNCTUATION.get(token[:1], b"null")
    text = token.decode(errors="replace")
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        if text.count('"') % 2 and text.count('{"') > text.count("}"):
            # It holds a JSON object and seems to end inside it. Left as it is, it gets the file refused.
            return token
        # Its writer escaped nothing, so the `\n` of `C:\work\net.py` is no line break either.
        return msgspec.json.encode(text[1:-1])
    return text.encode()
