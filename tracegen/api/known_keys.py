"""Which keys a command reads. Hydra accepts any key after a `+` or in a user's file, and nothing would read it."""

from collections.abc import Iterator
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from tracegen.system.errors import InputError, unknown_setting
from tracegen.system.resources import bundled, config_groups

OPEN_SECTIONS = ("model", "kernel", "trainer", "logger", "callbacks")
"""The sections whose keys are the arguments of a class or function. They are checked against its signature."""
_OPTIONAL = ("experiment", "logger", "callbacks", "without", "init", "architecture", "fit.fine_tuning_rate")
"""The keys that a config may lack, as that of a run of an earlier release does."""


def known_keys(command: str, config: DictConfig) -> set[str]:
    """The dotted keys that the command reads in this config, and the names of its config groups."""
    keys, groups = _declared(command)
    present = set(_dotted(OmegaConf.to_container(config)))
    keys |= groups | {key for key in present if key.partition(".")[0] in groups & set(OPEN_SECTIONS)}
    for group in groups - {*OPEN_SECTIONS, "experiment"}:
        options = config_groups()[group]
        chosen = options.get(str(OmegaConf.select(config, f"{group}.name")))
        for path in [chosen] if chosen else options.values():
            keys |= set(_dotted({group: yaml.safe_load(path.read_bytes())}))
    return keys


def require_known_keys(command: str, config: DictConfig) -> None:
    """Refuse a config with a key that the command does not read, or without one that it needs."""
    known, present = known_keys(command, config), list(_dotted(OmegaConf.to_container(config)))
    unknown = [key for key in present if key not in known]
    for key in (key for key in unknown if not any(other.startswith(f"{key}.") for other in unknown)):
        if key.startswith("experiment.") and key.removeprefix("experiment.") in known:
            raise InputError(f"{key} is not a setting; begin the experiment's file with the line `# @package _global_`")
        raise unknown_setting(key, known, f"`tracegen {command} --help` lists the settings")
    keys, groups = _declared(command)
    names = {f"{group}.name" for group in groups - {*OPEN_SECTIONS, "experiment"}}
    for key in sorted((keys | groups | names) - {*_OPTIONAL, *present}):
        raise InputError(
            f"the config has no {key}; set it, or start your own file with `defaults: [{command}, _self_]`"
        )
    for group in groups & set(present):
        if not isinstance(config[group], DictConfig):
            raise InputError(f"{group} is a config group; write {group}=NAME, or `override {group}: NAME` in defaults")


def _declared(command: str) -> tuple[set[str], set[str]]:
    """The keys in the command's own file and in those that it extends, and the config groups that they choose from."""
    tree = yaml.safe_load((bundled("configs") / f"{command}.yaml").read_bytes()) or {}
    keys: set[str] = set()
    groups: set[str] = set()
    for entry in tree.pop("defaults", ()):
        if isinstance(entry, dict):
            groups |= {group for group in entry if not group.startswith("optional ")}
        elif entry != "_self_":
            keys, groups = (ours | theirs for ours, theirs in zip((keys, groups), _declared(entry), strict=True))
    return keys | set(_dotted(tree)), groups


def _dotted(tree: Any, prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
