"""Scans and mends the almost-JSON that some PyTorch versions write. Valid JSON keeps its meaning."""

import re
from collections.abc import Iterator

import msgspec

# A backslash before a quote escapes it, except where only a path's last character makes sense.
_AFTER_VALUE = rb'(?:,?[ \t]*[\r\n]|,\s*"[A-Za-z][\w ]*"\s*:)'
_OPEN_STRING = rb'"(?:[^"\\]++|\\(?="' + _AFTER_VALUE + rb")|\\.?)*+"

LONGEST_BROKEN = 1 << 16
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
    text = rb'(?:%b[^"]){0,%d}+' % (no_key, LONGEST_BROKEN)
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


def tokens(text: bytes) -> Iterator[tuple[re.Match[bytes], int]]:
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


def offset_before_mending(text: bytes, offset: int) -> int:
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
