"""One parser for every command: Hydra's `key=value` settings, and files by position."""

import argparse
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from tracegen.api.settings import TEXT_KEYS, Invocation, keys_of, plain_settings
from tracegen.cli.main import COMMANDS
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.system.resources import bundled, config_groups

if TYPE_CHECKING:  # Hydra and OmegaConf are imported only for a command line that needs them
    from omegaconf import DictConfig

    from tracegen.api.composing import Configs


_SETTING = re.compile(r"[+~]{0,2}[A-Za-z_][\w./@]*=.*", re.DOTALL)
_FLAGS = """\
--cfg prints the config and runs nothing. --config-dir DIR adds your own configs.
With --config-name NAME too, DIR/NAME.yaml takes the place of the defaults below.
"""


def run_command(name: str, run: Callable[[Invocation], int | None], arguments: Sequence[str]) -> int | None:
    """Parse the arguments of the command `name`, and call `run`. That returns the exit status, or None for 0."""
    start, command = sys.argv[: max(len(sys.argv) - len(arguments), 1)], []
    if COMMANDS[name].takes == "program":
        cut = next((i for i, word in enumerate(arguments) if word == "--"), len(arguments))
        arguments, command = arguments[:cut], list(arguments[cut + 1 :])
    flags, words = _flags(arguments, sweeps=bool(COMMANDS[name].sweeps))
    if not any(vars(flags).values()):
        files, overrides = _files_and_overrides(name, words)
        if (settings := plain_settings(name, overrides)) is not None:
            return run(Invocation(settings, files, argv=sys.argv, given=keys_of(overrides), command=command))

    from tracegen.api.composing import SWEPT_TEXT_KEYS, Configs, quoted, swept

    configs = Configs(name, user_path(flags.config_dir) if flags.config_dir else None, flags.config_name)
    if flags.help:
        print(inspect.getdoc(run), "", _FLAGS, "Settings, as key=value, with their defaults:\n", sep="\n")
        print(_defaults(configs, words))
        return 0
    files, overrides = _files_and_overrides(name, words)
    overrides = list(map(swept if flags.multirun else quoted, overrides))
    if flags.cfg:
        _print_config(configs, overrides, flags.cfg, flags.resolve)
        return 0
    if flags.multirun:
        start += [f"--config-{key}={value}" for key in ("dir", "name") if (value := vars(flags)[f"config_{key}"])]
        start += [word for word in words if word.partition("=")[0].lstrip("+") in TEXT_KEYS.difference(SWEPT_TEXT_KEYS)]

        def run_job(config: "DictConfig", job: int, of_job: list[str]) -> int:
            return run(configs.invocation(config, overrides, job=job, argv=[*start, *of_job])) or 0

        module, _, function = COMMANDS[name].sweeps.rpartition(".")
        getattr(importlib.import_module(module), function)(configs, overrides, run_job)
        return 0
    config = configs.compose(overrides)
    return run(configs.invocation(config, overrides, files=files, argv=sys.argv, command=command))


def _flags(arguments: Sequence[str], *, sweeps: bool) -> tuple[argparse.Namespace, list[str]]:
    """Hydra's flags, and all other words in their order."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--config-dir", "-cd", action="append")
    parser.add_argument("--config-name", "-cn")
    parser.add_argument("--cfg", "-c", choices=("job", "hydra", "all"))
    parser.add_argument("--resolve", action="store_true")
    parser.set_defaults(multirun=False)
    if sweeps:
        parser.add_argument("--multirun", "-m", action="store_true")
    words = []
    for word, following in zip_longest(arguments, arguments[1:]):
        if word.startswith("-") and os.path.lexists(word):  # a file, which argparse would take for a flag
            word = f"./{word}"
        words.append("--cfg=job" if word in ("--cfg", "-c") and following not in ("job", "hydra", "all") else word)
    try:
        flags, others = parser.parse_known_args(words)
    except argparse.ArgumentError as error:
        raise InputError(f"{error}; see --help") from None
    if len(flags.config_dir or ()) > 1:
        raise InputError("--config-dir is given more than once; put your configs into one folder")
    if flags.resolve and not flags.cfg:
        raise InputError("--resolve only changes what --cfg prints; add --cfg, or leave it out")
    flags.config_dir = flags.config_dir and flags.config_dir[0]
    return flags, others


def _files_and_overrides(name: str, words: Sequence[str]) -> tuple[list[Path], list[str]]:
    files, overrides = [], []
    for word in words:
        is_setting = _SETTING.fullmatch(word)
        is_file = os.path.lexists(word) or not (is_setting or word.startswith("--"))
        if is_file and COMMANDS[name].takes == "files":
            files.append(Path(word))
        elif is_setting:
            key, _, value = word.partition("=")
            overrides.append(f"{COMMANDS[name].aliases.get(key, key)}={value}")
        elif re.fullmatch(r"~[A-Za-z_][\w.]*", word):  # Hydra's way to remove a key
            overrides.append(word)
        else:
            raise InputError(f"{word!r} is not a setting; write key=value, and see `tracegen {name} --help`")
    return files, overrides


def _print_config(configs: "Configs", overrides: Sequence[str], part: str, resolve: bool) -> None:
    from omegaconf import OmegaConf

    config = configs.compose(overrides)
    configs.invocation(config, overrides)
    if part != "job":
        config = configs.compose(overrides, with_hydra=True)
        config = OmegaConf.masked_copy(config, "hydra") if part == "hydra" else config
    with configs.explained():
        print(OmegaConf.to_yaml(config, resolve=resolve), end="")


def _defaults(configs: "Configs", words: Sequence[str]) -> str:
    """The command's file, with its comments, then what its config groups add. `kernel=NAME` and the like choose."""
    from omegaconf import OmegaConf

    text = (bundled("configs") / f"{configs.command}.yaml").read_text()
    groups = config_groups()
    config = configs.compose([word for word in words if configs.is_choice(word)])
    if added := [key for key in config if key in groups and config[key]]:
        text += "\n# From the choices under defaults; set them as group.key=value.\n"
        text += OmegaConf.to_yaml(OmegaConf.masked_copy(config, list(map(str, added))))
    return text
