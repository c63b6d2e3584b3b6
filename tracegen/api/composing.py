"""Hydra's side of a command: composing its config from tracegen's files, the user's files and the overrides."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import numpy as np
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from tracegen.api.known_keys import OPEN_SECTIONS, known_keys, require_known_keys
from tracegen.api.places import RUNS, run_folder
from tracegen.api.settings import TEXT_KEYS, Invocation, keys_of, leaves
from tracegen.system.console import notice
from tracegen.system.errors import InputError, nearest, unknown_setting
from tracegen.system.files import user_path
from tracegen.system.process import command_line, environment
from tracegen.system.resources import bundled, config_groups
from tracegen.system.user_code import search_in

SWEPT_TEXT_KEYS = ("without", "init")
"""Those of `TEXT_KEYS` that a multirun can sweep."""
Runner = Callable[[DictConfig, int, list[str]], int]
"""Runs a job of a multirun from its config, its number and its own overrides, and returns its exit status."""


@dataclass(frozen=True)
class Configs:
    """Where a command's config comes from."""

    command: str
    folder: Path | None = None
    """The user's `--config-dir`, which adds options to tracegen's config groups."""
    primary: str | None = None
    """The user's `--config-name`: a file in that folder that takes the place of the command's own."""

    def __post_init__(self) -> None:
        if not self.folder:
            if self.primary:
                raise InputError("--config-name needs the folder of that file; add --config-dir DIR")
            return
        if not self.folder.is_dir():
            raise InputError(f"{self.folder}: no such folder; give --config-dir the one that holds model/ or kernel/")
        ours = bundled("configs")
        for path in sorted(ours.rglob("*.yaml")):
            if (theirs := self.folder / path.relative_to(ours)).exists() and not theirs.samefile(path):
                raise InputError(f"{theirs}: tracegen has a config of that name, and only one can be read; rename it")
        search_in(self.folder)

    def search_path(self) -> tuple[str, list[str]]:
        """The folder of the primary config, and the override that makes Hydra search the other folder too."""
        folders = [bundled("configs"), *([self.folder.resolve()] if self.folder else [])]
        first, *others = reversed(folders) if self.primary else folders
        return str(first), [f"hydra.searchpath=[{_in_quotes(f'file://{other}')}]" for other in others]

    def compose(self, overrides: Sequence[str] = (), *, with_hydra: bool = False) -> DictConfig:
        """The config with these overrides. Its keys are not checked yet, and its `${...}` are not resolved."""
        folder, search = self.search_path()
        for group in (key for key, _, value in (word.partition("=") for word in overrides) if value == "null"):
            if options := config_groups().get(group):
                raise InputError(f"{group}=null is not an option; choose from {', '.join(options)}")
        with self.explained(overrides), own_hydra(), hydra.initialize_config_dir(folder, version_base="1.3"):
            return hydra.compose(self.primary or self.command, [*search, *overrides], return_hydra_config=with_hydra)

    def invocation(self, config: DictConfig, overrides: Sequence[str], **fields: Any) -> Invocation:
        """What the command is run with, once its composed config is checked. `fields` are those of `Invocation`."""
        with self.explained():
            require_known_keys(self.command, config)
            return Invocation(plain(config), given=keys_of(overrides), config=config, **fields)

    @contextmanager
    def explained(self, overrides: Sequence[str] = ()) -> Iterator[None]:
        """Turn the errors of Hydra and OmegaConf into one line with a remedy."""
        try:
            yield
        except (HydraException, OmegaConfBaseException) as error:
            raise self._refusal(error, overrides) from None
        except (YAMLError, UnicodeDecodeError) as error:
            raise InputError(f"a config is not valid YAML in UTF-8 ({' '.join(str(error).split())}); mend it") from None

    def _refusal(self, error: Exception, overrides: Sequence[str]) -> InputError:
        cause = (str(error).strip() or str(error.__cause__)).splitlines()[0].rstrip(".")
        see_help = f"`tracegen {self.command} --help` lists the settings"
        if isinstance(error, MissingConfigException) and error.options:
            or_yours = "" if self.folder else ", or add a folder of your own configs with --config-dir DIR"
            return InputError(f"{cause}; choose from {', '.join(error.options)}{or_yours}")
        if self.primary and "No match in the defaults list" in cause:
            return InputError(f"{cause}; {self.primary} has no such group, so set its keys, as in model.width=32")
        if "Ambiguous value" in cause:
            return InputError(f"{cause}; write a list as [a,b], or add --multirun to sweep")
        if not (found := re.fullmatch(r"Could not override '([\w.]+)'", cause)):
            return InputError(f"{cause}; {see_help}")
        key, choices = found[1], [word for word in overrides if self.is_choice(word)]
        known = known_keys(self.command, self.compose(choices))
        if key.partition(".")[0] in OPEN_SECTIONS and key.partition(".")[0] in known:
            meant = nearest(key, known)
            hint = f"did you mean {meant}? Or else" if meant else "check its spelling, or"
            return InputError(f"{key} is not in the config; {hint} write +{key}=VALUE to add it")
        return unknown_setting(key, known, see_help)

    def is_choice(self, word: str) -> bool:
        """Whether an override such as `model=gru` chooses an option of a config group."""
        group, _, option = word.partition("=")
        return any(option in config_groups(folder).get(group, ()) for folder in {None, self.folder})


@contextmanager
def own_hydra() -> Iterator[None]:
    """Hydra has one global instance. Set aside that of a program that calls tracegen, and then put it back."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = theirs


def plain(config: DictConfig) -> dict[str, Any]:
    """The config as dicts and lists, with every `${...}` resolved."""
    settings = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    assert isinstance(settings, dict)
    return {str(key): value for key, value in settings.items()}


def escaped(text: str) -> str:
    """Text in which OmegaConf finds no `${...}` to resolve."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(setting: str) -> str:
    """An override whose value is taken literally, if its key is one of `TEXT_KEYS`. Others stay as they are."""
    key, _, value = setting.partition("=")
    return f"{key}={_in_quotes(escaped(value))}" if key.lstrip("+") in TEXT_KEYS else setting


def swept(setting: str) -> str:
    """As `quoted`, for a multirun. There, commas outside brackets part the values of `SWEPT_TEXT_KEYS`."""
    key, _, text = setting.partition("=")
    if key not in SWEPT_TEXT_KEYS or os.path.lexists(text):
        return quoted(setting)
    values: list[str] = []
    for piece in text.split(","):
        is_open = values and values[-1].count("[") > values[-1].count("]")
        values.append(f"{values.pop()},{piece}" if is_open else piece)
    values = [value if value == "null" else _in_quotes(escaped(value)) for value in filter(None, values)]
    return f"{key}={','.join(values) or 'null'}"


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def compose(command: str, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The settings of a command with these Hydra overrides, as dicts and lists."""
    configs = Configs(command)
    return configs.invocation(configs.compose(overrides), overrides).settings


def invocation_from(
    command: str,
    settings: Mapping[str, Any],
    overrides: Sequence[str],
    config_dir: str | Path | None,
    sections: Mapping[str, Any],
) -> Invocation:
    """Compose and check the config. `settings` are merged into it, and `sections` replace those of their names."""
    if isinstance(overrides, str) or any(word.startswith("-") for word in overrides):
        raise InputError('overrides is a list of settings, such as ["model.width=32"]; for a folder, use config_dir=')
    configs = Configs(command, user_path(config_dir) if config_dir else None)
    groups = config_groups()
    choices = {key: value for key, value in settings.items() if key in groups and isinstance(value, str)}
    words = [*(f"{key}={value}" for key, value in choices.items()), *map(quoted, overrides)]
    config = configs.compose(words)
    values = dict(leaves({key: value for key, value in settings.items() if key not in choices}))
    with configs.explained(), open_dict(config):
        config.update(sections)
        for key, value in values.items():
            value = np.asarray(value).tolist() if isinstance(value, tuple | np.ndarray | np.generic) else value
            OmegaConf.update(config, key, escaped(str(value)) if isinstance(value, str | Path) else value)
    return configs.invocation(config, [*words, *values])


_QUIET = ("hydra/job_logging=none", "hydra/hydra_logging=none")


def job_overrides(configs: Configs, overrides: Sequence[str]) -> list[list[str]]:
    """The overrides of each job that `multirun` will run, in their order."""

    def jobs(words: Sequence[str]) -> list[list[str]]:
        with configs.explained(overrides):
            return BasicSweeper.split_arguments(OverridesParser.create().parse_overrides(list(words)), None)[0]

    sweeper = configs.compose(jobs(overrides)[0], with_hydra=True).hydra.sweeper
    if not sweeper._target_.endswith(BasicSweeper.__name__):
        raise InputError(f"{sweeper._target_} does not say its jobs ahead; leave out hydra/sweeper=, and list values")
    return jobs([*(f"{key}={values}" for key, values in (sweeper.params or {}).items()), *overrides])


def values_of(overrides: Sequence[str]) -> dict[str, Any]:
    """The value that each override of one job sets, by its key."""
    return {word.key_or_group: word.value() for word in OverridesParser.create().parse_overrides(list(overrides))}


def multirun(configs: Configs, overrides: Sequence[str], run: Runner, logs: Path | None = None) -> None:
    """Call `run` for each job. Its own overrides lack the `TEXT_KEYS` that cannot be swept.

    Hydra's logs go into the folder `logs`, or else into a new one under `runs/`.
    """
    argv = sys.argv

    def job(config: DictConfig) -> None:
        if configs.folder:  # a launcher may run the job in a new process
            search_in(configs.folder)
        number = int(HydraConfig.get().job.num)
        words = [word for word in HydraConfig.get().overrides.task if quoted(word) == word]
        words += [f"{key}={config[key]}" for key in SWEPT_TEXT_KEYS if isinstance(config.get(key), str)]
        notice(f"Job {number}: {' '.join(words)}")
        with command_line(argv):
            status = run(config, number, words)
        if status:
            raise InputError(f"job {number} ended with status {status}; see its messages above")

    folder, search = configs.search_path()
    is_named = any(word.startswith("hydra.sweep.dir=") for word in overrides)  # the user's comes later, and so wins
    with run_folder(RUNS if is_named else logs) as logs:
        words = [argv[0], "--multirun", "--config-path", folder, *search, *_QUIET]
        words += [f"hydra.sweep.dir={_in_quotes(escaped(str(logs)))}", *overrides]
        with configs.explained(overrides), own_hydra(), command_line(words), environment(HYDRA_FULL_ERROR="1"):
            hydra.main(None, configs.primary or configs.command, version_base="1.3")(job)()
