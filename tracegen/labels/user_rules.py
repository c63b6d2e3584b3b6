"""A user's own rules, from a YAML or JSON file."""

import json
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import yaml

from tracegen.errors import InputError
from tracegen.labels.demangling import LONGEST_NAME
from tracegen.labels.name_rules import COMMUNICATION
from tracegen.labels.taxonomy import label_named

_MAX_BYTES = 1 << 20
_FORM = "write `kernels:` or `operators:`, and indented below it lines such as `my_attn: attention`"


@dataclass(frozen=True)
class UserRules:
    """Maps glob patterns to class names. The first match wins, and overrides the built-in rules of its kind."""

    kernels: dict[str, str] = field(default_factory=dict)
    """A glob may match any part of a kernel's name."""
    operators: dict[str, str] = field(default_factory=dict)
    """A glob must match the whole name of an operator or a range."""

    def __post_init__(self) -> None:
        for name in (*self.kernels.values(), *self.operators.values()):
            if name != COMMUNICATION:
                label_named(name)

    def for_kernel(self, name: str) -> str | None:
        """Return the class of the first `kernels` pattern that occurs in the name, or None."""
        return next((c for glob, c in self.kernels.items() if fnmatchcase(name[:LONGEST_NAME], f"*{glob}*")), None)

    def for_operator(self, name: str) -> str | None:
        """Return the class of the first `operators` pattern that matches the whole name, or None."""
        return next((c for glob, c in self.operators.items() if fnmatchcase(name[:LONGEST_NAME], glob)), None)


def read_rules(path: str | Path) -> UserRules:
    """Read a YAML or JSON file with the sections `kernels` and `operators`. A bad file raises `InputError`."""
    path = Path(path)
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise InputError(f"it is larger than {_MAX_BYTES:,} bytes; use globs to shorten it")
        return UserRules(**_sections(_decoded(content)))
    except OSError as error:
        problem = f"it cannot be read ({error.strerror}); give rules= a YAML file"
    except (yaml.YAMLError, RecursionError) as error:
        problem = f"it is not YAML ({' '.join(str(error).split())[:200]}); quote a pattern that starts with * or ["
    except InputError as error:
        problem = str(error)
    raise InputError(f"{path}: {problem}")


def _decoded(content: bytes) -> object:
    """JSON first, since YAML forbids its tabs. `BaseLoader` makes only text, lists and dicts."""
    try:
        return json.loads(content)
    except ValueError:
        return yaml.load(content, yaml.BaseLoader)


def _sections(content: object) -> dict[str, dict[str, str]]:
    if not isinstance(content, dict) or not content.keys() <= {"kernels", "operators"}:
        raise InputError(f"it does not consist of the sections `kernels` and `operators`; {_FORM}")
    sections = {name: rules or {} for name, rules in content.items()}
    for name, rules in sections.items():
        if not isinstance(rules, dict) or not all(glob and isinstance(c, str) for glob, c in rules.items()):
            raise InputError(f"`{name}` does not map patterns to classes; {_FORM}")
    return sections
