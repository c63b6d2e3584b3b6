"""From a kernel's C++ name to the name of its function."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

LONGEST_NAME = 4096
"""Only this many characters of a kernel's name are read."""
_SHORT, _LONGEST_WORD, _MOST_DIFFERENCES = 90, 24, 3
_COMMON = re.compile(
    r"^void |\b(at|native|c10|std|detail|cutlass)::|\(anonymous namespace\)::|((?<!\w)<)?unnamed>::"
    r"|\((int|bool)\)(?=[-\w])"
)
# Nsight Compute shortens `f<at::<unnamed>::g>` to `f<unnamed>::g>`, and ROCm appends `[clone .kd]`.
_NO_PART = re.compile(r"\(anonymous namespace\)|(?<!\w)<unnamed>|unnamed>| \[clone [.\w]*\]")
_MANGLED_TOKEN = re.compile(r"L[a-z]n?\d+E|[ST][\dA-Z]{0,3}_|DF16[b_]|(\d{1,4})")


def function_name(name: str) -> str:
    """The bare function name, which is all that the profilers' demanglers agree on."""
    return re.split(r"\s", split_name(name)[1])[-1]


@lru_cache(maxsize=4096)
def split_name(name: str) -> tuple[str, str]:
    """A kernel's namespaces, each followed by `::`, and its own name, without template arguments and parameters."""
    name = name[:LONGEST_NAME]
    bare = "::".join(_mangled_parts(name)) or name if name.startswith("_Z") else _without_arguments(name)
    namespaces, colons, function = bare.rpartition("::")
    return namespaces + colons, function


@lru_cache(maxsize=4096)
def short_name(name: str) -> str:
    """The start of the name, without the namespaces that most kernels share."""
    return cut(_COMMON.sub("", _with_main_types(name) if name.startswith("_Z") else name[:LONGEST_NAME]), _SHORT)


def cut(text: str, longest: int) -> str:
    """The text, or its start and an ellipsis."""
    return text if len(text) <= longest else text[: longest - 1] + "…"


def differences(names: Sequence[str], shortened: Sequence[str]) -> list[str]:
    """For each name, the words that tell it from the others that are `shortened` alike. Without those it is empty."""
    groups, found = defaultdict(list), [""] * len(names)
    for i, short in enumerate(shortened):
        groups[short].append(i)
    for group in (group for group in groups.values() if len(group) > 1):
        for i, telling in _telling_words({i: words_of(names[i]) for i in group}, _MOST_DIFFERENCES):
            found[i] = ", ".join(filter(None, telling))
    return found


def words_of(name: str) -> list[str]:
    """The identifiers and numbers in a kernel's name, in order."""
    name = name[:LONGEST_NAME]
    if not name.startswith("_Z"):
        return re.findall(r"#?\w+", _COMMON.sub("", name))
    words, at = [], 0
    while token := _MANGLED_TOKEN.search(name, at):
        # The digits in `E1E` are the value of an enum, and not the length of an identifier.
        is_value = not token[1] or re.match(r"E\d+E(?![a-z])", name[token.start() - 1 : token.end() + 2])
        end = token.end() + (0 if is_value else int(token[1]))
        value = token[0][2:-1].replace("n", "-") if token[0].startswith("L") else token[0]
        value = {"Lb0E": "false", "Lb1E": "true"}.get(token[0], value)
        words += [name[at : token.start()], name[token.end() : end] or value]
        at = end
    return [*words, name[at:]]


def own_parts(words: Sequence[str]) -> list[str]:
    """Different words, cut short. Long ones lose the parts between underscores with which all start and end."""
    if max(map(len, words)) <= _LONGEST_WORD:
        return list(words)
    parts = [word.split("_") for word in words]
    spare = min(map(len, parts)) - 1
    start = min(_common_length(parts), spare)
    end = min(_common_length([own[::-1] for own in parts]), spare - start)
    middles = ("_".join(own[start : len(own) - end]) for own in parts)
    return [cut("…" * bool(start) + middle + "…" * bool(end), _LONGEST_WORD) for middle in middles]


def template_names(name: str) -> Iterator[str]:
    """The names of the types among a kernel's template arguments, outermost first and without their namespaces."""
    name = name[:LONGEST_NAME]
    function = split_name(name)[1]
    if not name.startswith("_Z"):
        arguments = name.partition(f"{function}<")[2].replace("(anonymous namespace)::", "")
        yield from re.findall(r"\b[A-Za-z_]\w*\b(?!::)", re.split(r">\s*\(", arguments)[0])
        return
    arguments, at = name.partition(f"{len(function)}{function}I")[2], 0
    while token := _MANGLED_TOKEN.search(arguments, at):
        at = token.end() + int(token[1] or 0)
        if token[1] and not arguments[at : at + 1].isdigit():
            yield arguments[token.end() : at]


def _with_main_types(mangled: str) -> str:
    """CUTLASS calls all its kernels `device_kernel`. Their first type and their tensor core instruction say more."""
    types = [name for name in template_names(mangled) if name and not name.startswith("enable_")]
    main = types[:1] + [name for name in types[1:] if re.match(r"(SM\d+_)?MMA_(?!Atom)|SM\d+_\d+x", name)][:1]
    return function_name(mangled) + f"<{' … '.join(main)} …>" * bool(main)


def _telling_words(names: dict[int, list[str]], most: int) -> Iterator[tuple[int, list[str]]]:
    """Divide the names by the first word in which they differ, and those parts again. The rest get numbers."""
    at = _common_length(list(names.values()))
    parts: dict[str, dict[int, list[str]]] = defaultdict(dict)
    for i, words in names.items():
        parts["".join(words[at : at + 1])][i] = words
    if len(parts) == 1 or not most:
        yield from ((i, [f"variant {n}"] * (len(names) > 1)) for n, i in enumerate(names, 1))
        return
    for word, part in zip(own_parts(list(parts)), parts.values(), strict=True):
        yield from ((i, [word, *rest]) for i, rest in _telling_words(part, most - 1))


def _common_length(sequences: Sequence[Sequence[str]]) -> int:
    """How many items at their start are the same in all."""
    differing = (i for i, items in enumerate(zip(*sequences, strict=False)) if len(set(items)) > 1)
    return next(differing, min(map(len, sequences)))


def _without_arguments(name: str) -> str:
    bare, count = _NO_PART.sub("", name), 1
    while count:
        bare, count = re.subn(r"<[^<>]*>|\([^()]*\)", "", bare)
    return re.sub(r"^(void|\S*::type) ", "", re.split(r"[<(]", bare)[0]).strip()


def _mangled_parts(name: str) -> Iterator[str]:
    """The length-prefixed identifiers before the template or function arguments."""
    rest = re.sub(r"^_ZN?", "", name)
    while match := re.match(r"L?(\d{1,4})", rest):
        end = match.end() + int(match[1])
        yield rest[match.end() : end]
        rest = rest[end:] if name.startswith("_ZN") else ""
