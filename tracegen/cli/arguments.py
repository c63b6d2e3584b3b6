"""One parser for every command: Hydra's `key=value` settings, and files by position."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar, get_args, get_origin
from unittest import mock

import hydra
import msgspec
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tracegen.errors import InputError
from tracegen.files import user_path
from tracegen.resources import bundled

T = TypeVar("T")

_TEXT_KEYS = {
    "root", "out", "ckpt", "source", "only", "op", "preset", "kernelbench", "backendbench", "bench_cases",
    "predictions", "rules", "kernel.source", "kernel.op", "kernel.model", "kernel.preset", "data.source", "label",
    "group",
}  # fmt: skip
"""Paths, globs and names, which Hydra would take for lists, numbers or sweeps."""
_SETTING = re.compile(r"[+~]{0,2}[A-Za-z_][\w./@]*=.*", re.DOTALL)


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

    def get(self, key: str, kind: type[T] | Any) -> T:
        return typed(self.settings[key], kind, key)

    def path(self, key: str) -> Path | None:
        return user_path(str(self.settings[key])) if self.settings[key] else None


def typed(value: Any, kind: type[T] | Any, key: str) -> T:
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


def run_command(name: str, module: ModuleType, arguments: Sequence[str]) -> int:
    """Run `module.run`.

    A module with `TAKES_FILES` gets files, one with `TAKES_COMMAND` the words after `--`, and one with `SWEEPS`
    accepts `--multirun`. Its `ALIASES` give the full keys of settings that Hydra would take for a config group.
    """
    command = []
    if getattr(module, "TAKES_COMMAND", False):
        cut = next((i for i, word in enumerate(arguments) if word == "--"), len(arguments))
        arguments, command = arguments[:cut], list(arguments[cut + 1 :])
    if {"-h", "--help"} & set(arguments):
        print(f"{module.__doc__}\nSettings, as key=value, with their defaults:\n\n{_defaults(name, arguments)}")
        return 0
    multirun = {"-m", "--multirun"} & set(arguments) if getattr(module, "SWEEPS", False) else set()
    files, overrides = [], []
    for argument in arguments:
        if argument in multirun:
            continue
        is_setting = _SETTING.fullmatch(argument)
        is_file = os.path.lexists(argument) or not (is_setting or argument.startswith("--"))
        if is_file and getattr(module, "TAKES_FILES", False):
            files.append(Path(argument))
        elif is_setting:
            key, _, value = argument.partition("=")
            overrides.append(_quoted(f"{getattr(module, 'ALIASES', {}).get(key, key)}={value}"))
        else:
            raise InputError(f"{argument!r} is not a setting; write key=value, and see `tracegen {name} --help`")
    if multirun:
        literal = [word for word in arguments if word.partition("=")[0].lstrip("+") in _TEXT_KEYS]
        return _sweep(name, module.run, overrides, [*sys.argv[: max(len(sys.argv) - len(arguments), 1)], *literal])
    return module.run(Invocation(compose(name, overrides), files, None, sys.argv, _keys(overrides), command)) or 0


def compose(name: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    try:
        with hydra.initialize_config_dir(str(bundled("configs")), version_base="1.3"):
            return _plain(hydra.compose(name, list(overrides)))
    except (HydraException, OmegaConfBaseException) as error:
        raise _refusal(name, error) from None


def _defaults(name: str, arguments: Sequence[str]) -> str:
    """The command's file, with its comments, then what its config groups add. `kernel=NAME` and the like choose."""
    configs = bundled("configs")
    text = (configs / f"{name}.yaml").read_text()
    groups = {path.name for path in configs.iterdir() if path.is_dir()}
    options = {f"{path.parent.name}={path.stem}" for path in configs.glob("*/*.yaml")}
    choices = [word for word in arguments if word in options]
    if added := {key: value for key, value in compose(name, choices).items() if key in groups and value}:
        text += f"\n# From the choices under defaults; set them as group.key=value.\n{OmegaConf.to_yaml(added)}"
    return text


def _sweep(name: str, run: Callable[[Invocation], int | None], overrides: list[str], start: list[str]) -> int:
    argv = sys.argv

    def job(config: DictConfig) -> None:
        sys.argv = argv
        number = int(HydraConfig.get().job.num)
        swept = [word for word in HydraConfig.get().overrides.task if _quoted(word) == word]
        if status := run(Invocation(_plain(config), job=number, argv=[*start, *swept], given=_keys(overrides))):
            raise InputError(f"job {number} ended with status {status}; see its messages above")

    ours = [
        "hydra.sweep.dir=runs/${now:%Y-%m-%d_%H-%M-%S}",
        "hydra/job_logging=none",
        "hydra/hydra_logging=none",
    ]
    words = [argv[0], "--multirun", "--config-path", str(bundled("configs")), *ours, *overrides]
    try:
        with mock.patch.object(sys, "argv", words), mock.patch.dict(os.environ, HYDRA_FULL_ERROR="1"):
            hydra.main(None, name, version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise _refusal(name, error) from None
    return 0


def _keys(overrides: Sequence[str]) -> frozenset[str]:
    return frozenset(word.partition("=")[0].lstrip("+") for word in overrides)


def _plain(config: DictConfig) -> dict[str, Any]:
    settings = OmegaConf.to_container(config, resolve=True)
    assert isinstance(settings, dict)
    return {str(key): value for key, value in settings.items()}


def _quoted(setting: str) -> str:
    key, _, value = setting.partition("=")
    if key.lstrip("+") not in _TEXT_KEYS:
        return setting
    literal = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return f"{key}={QuotedString(literal, Quote.single).with_quotes()}"


def _refusal(name: str, error: Exception) -> InputError:
    cause = str(error).strip().splitlines()[0].rstrip(".")
    if isinstance(error, MissingConfigException) and error.options:
        return InputError(f"{cause}; choose from {', '.join(error.options)}")
    if "Ambiguous value" in cause:
        return InputError(f"{cause}; write a list as [a,b], or add --multirun to sweep")
    if key := re.fullmatch(r"Could not override '((?:trainer|kernel\.(?:sweep|baseline))\.\w+)'", cause):
        return InputError(f"{cause}; check its spelling, or write +{key[1]}=VALUE to add one that has no default")
    return InputError(f"{cause}; `tracegen {name} --help` lists the settings")
