"""From a kernel's C++ name to the name of its function."""

import re

LONGEST_NAME = 4096
"""Only this many characters of a kernel's name are read."""
_SHORT = 90
_COMMON = re.compile(
    r"^void |\b(at|native|c10|std|detail|cutlass)::|\(anonymous namespace\)::|<unnamed>::|\((int|bool)\)"
)


def function_name(name: str) -> str:
    """The bare function name, which is all that the profilers' demanglers agree on."""
    name = name[:LONGEST_NAME]
    if name.startswith("_Z"):
        return _mangled_name(name)
    bare = re.sub(r"\(anonymous namespace\)|<unnamed>", "", name)
    count = 1
    while count:
        bare, count = re.subn(r"<[^<>]*>|\([^()]*\)", "", bare)
    return re.split(r"::|\s", re.split(r"[<(]", bare)[0].strip())[-1]


def short_name(name: str) -> str:
    """The start of the name, without the namespaces that most kernels share."""
    short = _COMMON.sub("", function_name(name) if name.startswith("_Z") else name[:LONGEST_NAME])
    return short if len(short) <= _SHORT else short[: _SHORT - 1] + "…"


def _mangled_name(name: str) -> str:
    """The last length-prefixed identifier before the template or function arguments."""
    rest, last = re.sub(r"^_ZN?", "", name), name
    nested = name.startswith("_ZN")
    while match := re.match(r"L?(\d{1,4})", rest):
        end = match.end() + int(match[1])
        last, rest = rest[match.end() : end], rest[end:]
        if not nested:
            break
    return last
