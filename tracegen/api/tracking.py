"""From the `logger` and `callbacks` groups to Lightning's objects, and the config that a run saves."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
import lightning as L
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from omegaconf import DictConfig, OmegaConf

from tracegen.api.composing import Configs, escaped
from tracegen.api.settings import Invocation
from tracegen.corpus.assign import SplitRule
from tracegen.system.errors import InputError, require_parameters
from tracegen.system.user_code import class_named
from tracegen.training.tracking import Tracking


def tracking_of(call: Invocation, out: Path, loggers: Sequence[Logger], callbacks: Sequence[L.Callback]) -> Tracking:
    """The loggers and callbacks that the config chooses, and then these. In a config, `${out}` is the run's folder."""
    config = _with(call, out=out)
    with Configs("train").explained():
        return Tracking(
            [*_built(config, "logger", Logger), *loggers], [*_built(config, "callbacks", L.Callback), *callbacks]
        )


def saved_config(call: Invocation, out: Path, root: Path, channels: str, rule: SplitRule | None) -> str:
    """The config as YAML, with the folders, channels and split rule that the run used, so that it repeats the run."""
    config = _with(call, out=out, root=root.resolve(), channels=channels)
    config.resume = False
    if rule:
        config.split = {"name": rule.name, "max_per_class": rule.max_per_class}
    return OmegaConf.to_yaml(config)


def _with(call: Invocation, **texts: object) -> DictConfig:
    config = copy.deepcopy(call.config) if call.config is not None else OmegaConf.create(call.settings)
    for key, text in texts.items():
        config[key] = escaped(str(text))
    return config


def _built(config: DictConfig, group: str, kind: type) -> list[Any]:
    built = []
    for name, entry in config.get(group, {}).items():
        key = f"{group}.{name}"
        if entry is None:
            continue
        if not isinstance(entry, DictConfig) or "_target_" not in entry:
            raise InputError(f"{key} has no _target_; give each entry of {group} one, as in _target_: module.Class")
        # `instantiate` resolves `${...}` twice, which breaks a folder name with those signs. It builds the nested ones.
        arguments = {
            str(argument): hydra.utils.instantiate(value, _convert_="all") if OmegaConf.is_config(value) else value
            for argument, value in entry.items()
            if argument != "_convert_"
        }
        maker = class_named(str(arguments.pop("_target_")))
        require_parameters(maker, key, arguments)
        try:
            built.append(maker(**arguments))
        except ImportError as error:
            raise InputError(f"{key} needs a package that is not installed ({error}); install it with pip") from None
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise InputError(f"{key} cannot be set up ({error}); check its settings") from None
        if not isinstance(built[-1], kind):
            raise InputError(f"{key} is not a Lightning {kind.__name__}; name a subclass of one in its _target_")
    return built
