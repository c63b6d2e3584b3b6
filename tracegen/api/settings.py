"""The settings that a command runs with, and reading them without Hydra where that is safe."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.system.resources import bundled

if TYPE_CHECKING:
    from omegaconf import DictConfig

T = TypeVar("T")

TEXT_KEYS = {
    "root", "out", "ckpt", "source", "only", "op", "preset", "kernelbench", "backendbench", "bench_cases",
    "predictions", "rules", "kernel.source", "kernel.op", "kernel.model", "kernel.preset", "data.source", "label",
    "group", "without", "init", "capture",
}  # fmt: skip
"""Paths, globs and names, which Hydra would take for lists, numbers or sweeps."""

_CONSTANTS = {"null": None, "true": True, "false": False}
_PLAIN = r"0|[1-9][0-9]{0,17}|(?!(?:inf|nan|yes|no|on|off)\b)[a-z]+"
"""Whole numbers and words, which YAML and Hydra's overrides read alike."""
_LINE = re.compile(rf"([a-z_]+): ({_PLAIN})(?: +#.*)?")
_SPECIAL = frozenset("\\$?'\"")


@dataclass(frozen=True)
class Invocation:
    """What a command's `run` is given."""

    settings: dict[str, Any]
    files: list[Path] = field(default_factory=list)
    job: int | None = None
    """The job's number in a multirun."""
    argv: list[str] = field(default_factory=list)
    """A command line that runs this job alone."""
    given: frozenset[str] = frozenset()
    """The settings that the user wrote."""
    command: list[str] = field(default_factory=list)
    """The words after `--`."""
    config: "DictConfig | None" = None
    """The settings as Hydra composed them, before any `${...}` is resolved. None for `plain_settings`."""

    def get(self, key: str, kind: type[T] | Any) -> T:
        """The setting `key`, checked against the type `kind`."""
        return typed(self.settings[key], kind, key)

    def path(self, key: str) -> Path | None:
        """The setting `key` as a path, or None where it is not set."""
        return user_path(str(self.settings[key])) if self.settings[key] else None


def typed(value: Any, kind: type[T] | Any, key: str) -> T:
    """Convert a value to the type `kind`. The refusal names it as the setting `key`."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        problem = str(error).replace("`$.", f"`{key}." if key else "`")
        remedy = "write a list as [a] or [a,b]" if "Expected `array" in problem else "see --help for the defaults"
        if get_origin(kind) is Literal:
            remedy = f"choose from {', '.join(get_args(kind))}"
        raise InputError(f"{f'bad setting {key}'.strip()}: {problem}; {remedy}") from None


def listed_names(value: Any, key: str) -> tuple[str, ...]:
    """A setting that is a name, a list of names or null. From the command line it is text, such as `[a [%],'b c']`."""
    if not isinstance(value, str):
        return typed(value or (), tuple[str, ...], key)
    text = value.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    elif "," in text:
        raise InputError(f"{key}={text} is neither one name nor a list; write a list in quotes, as '{key}=[a,b]'")
    return () if text in ("", "null") else tuple(name.strip(" '\"") for name in text.split(","))


def leaves(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested settings, with its dotted key."""
    for key, value in tree.items():
        yield from leaves(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]


def keys_of(overrides: Sequence[str]) -> frozenset[str]:
    """The keys that these `key=value` words set."""
    return frozenset(word.partition("=")[0].lstrip("+") for word in overrides)


def plain_settings(command: str, overrides: Sequence[str]) -> dict[str, Any] | None:
    """What Hydra would compose from these `key=value` words as the user wrote them, or None if it has to be asked.

    Importing Hydra and composing take longer than labelling a small profile. This serves only where its answer is
    certain: the command's config is a flat list of plain values, and so are the overrides. Every mistake goes to Hydra.
    """
    configs, settings = bundled("configs"), {}
    for line in (configs / f"{command}.yaml").read_text(encoding="utf-8").splitlines():
        if found := _LINE.fullmatch(line):
            settings[found[1]] = _value(found[2])
        elif line and not line.startswith("# "):
            return None
    for key, _, text in (word.partition("=") for word in overrides):
        if key not in settings or (configs / key).is_dir():  # the latter would choose from a config group
            return None
        if key in TEXT_KEYS and text and text.isprintable() and _SPECIAL.isdisjoint(text):
            settings[key] = text
        elif key not in TEXT_KEYS and re.fullmatch(_PLAIN, text):
            settings[key] = _value(text)
        else:
            return None
    return settings


def _value(text: str) -> Any:
    return int(text) if text.isdigit() else _CONSTANTS.get(text, text)
