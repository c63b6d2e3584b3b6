"""Describes what programs can use of tracegen: its public names with their parameters, its commands and settings.

At a release, `python tests/interface.py > tests/released/COMMIT.json` records them for `test_releases.py`.
"""

import ast
import importlib
import inspect
import json
from pathlib import Path

import tracegen
from tracegen.cli.arguments import compose
from tracegen.cli.main import COMMANDS
from tracegen.resources import bundled

_MARKS = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "keyword "}


def parameters(thing):
    """Such as `["root", "max_bytes=1024", "keyword fresh=False"]`; None for a constant or a property."""
    if not str(getattr(thing, "__module__", "")).startswith("tracegen") or not callable(thing):
        return None
    try:
        signature = inspect.signature(thing)
    except ValueError:  # an exception class
        return None
    return [_MARKS.get(p.kind.name, "") + p.name + _default(p) for p in signature.parameters.values()]


def _default(parameter):
    if parameter.default is parameter.empty:
        return ""
    return f"={parameter.default!r}" if isinstance(parameter.default, int | float | str | None) else "=..."


def resolve(name):
    """The object called `module:name` or `module:Class.member`."""
    module, _, inside = name.partition(":")
    thing = importlib.import_module(module)
    for part in filter(None, inside.split(".")):
        thing = getattr(thing, part)
    return thing


def settings(command, choices=()):
    """The dotted keys of a command's settings."""

    def keys(tree, prefix):
        for key, value in tree.items():
            yield prefix + key
            yield from keys(value, f"{prefix}{key}.") if isinstance(value, dict) else ()

    return set(keys(compose(command, choices), ""))


def _defined(body, assignments):
    for node in body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
            if isinstance(node, ast.ClassDef):
                yield from (f"{node.name}.{member}" for member in _defined(node.body, False))
        elif assignments and isinstance(node, ast.Assign | ast.AnnAssign):
            for target in getattr(node, "targets", None) or [node.target]:
                yield from (name.id for name in ast.walk(target) if isinstance(name, ast.Name))


def _names():
    package = Path(tracegen.__file__).parent
    for path in sorted(package.rglob("*.py")):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        own = [*_defined(ast.parse(path.read_text()).body, True), *getattr(resolve(module), "__all__", ())]
        public = [f"{module}:{name}" for name in own if not any(part[0] == "_" for part in name.split("."))]
        yield from ((name, parameters(resolve(name))) for name in public or [module])


def _command_lines():
    options = sorted(f"{path.parent.name}={path.stem}" for path in bundled("configs").glob("*/*.yaml"))
    for command in COMMANDS:
        default = settings(command)
        yield command, sorted(default)
        for option in options:
            if f" {option.partition('=')[0]}: " in (bundled("configs") / f"{command}.yaml").read_text():
                group = option.partition("=")[0]
                if group in default or group == "experiment":
                    yield f"{command} {option}", sorted(key for key in settings(command, [option]) if group in key)


if __name__ == "__main__":
    sections = (
        f'"{title}": {{\n' + ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in rows) + "\n}"
        for title, rows in (("names", _names()), ("commands", _command_lines()))
    )
    print("{\n" + ",\n".join(sections) + "\n}")
