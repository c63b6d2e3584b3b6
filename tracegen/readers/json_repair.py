"""Scans and mends the almost-JSON that some PyTorch versions write. Valid JSON keeps its meaning."""

import re
from collections.abc import Iterator

import msgspec

# A backslash before a quote escapes it, except where only a path's last character makes sense.
_AFTER_VALUE = rb'(?:,?[ \t]*[\r\n]|,\s*"[A-Za-z][\w ]*"\s*:)'
_OPEN_STRING = rb'"(?:[^"\\]++|\\(?="' + _AFTER_VALUE + rb")|\\.?)*+"
_TOKEN = re.compile(_OPEN_STRING + rb'"?|[\[\]{}]', re.DOTALL)
_MENDABLE = re.compile(_OPEN_STRING + rb'"?|-?\b(?:inf|nan|Infinity|NaN)\b', re.DOTALL)
_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_PLAIN = re.compile(rb'"[ !#-\[\]-~]*"')


def tokens(text: bytes) -> Iterator[tuple[re.Match[bytes], int]]:
    """Yield each string and bracket in the text, with the depth of nesting after it."""
    depth = 0
    for match in _TOKEN.finditer(text):
        depth += _STEPS.get(text[match.start()], 0)
        yield match, depth


def mend(text: bytes) -> bytes:
    """Escape stray backslashes and control characters, replace bad UTF-8, and make `inf` and `nan` null."""
    return _MENDABLE.sub(_mend_token, text)


def _mend_token(match: re.Match[bytes]) -> bytes:
    token = match[0]
    if _PLAIN.fullmatch(token):
        return token
    if not token.startswith(b'"'):
        return b"null"
    text = token.decode(errors="replace")
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        # Its writer escaped nothing, so the `\n` of `C:\work\net.py` is no line break either.
        return msgspec.json.encode(text[1:-1])
    return text.encode()
