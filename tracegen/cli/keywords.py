"""A command's settings from the keyword arguments of a Python call."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from omegaconf import OmegaConf, open_dict

from tracegen.cli.arguments import Invocation, invocation
from tracegen.cli.composing import Configs, escaped, quoted
from tracegen.errors import InputError
from tracegen.files import user_path
from tracegen.resources import config_groups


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
    values = dict(_leaves({key: value for key, value in settings.items() if key not in choices}))
    with configs.explained(), open_dict(config):
        config.update(sections)
        for key, value in values.items():
            value = np.asarray(value).tolist() if isinstance(value, tuple | np.ndarray | np.generic) else value
            OmegaConf.update(config, key, escaped(str(value)) if isinstance(value, str | Path) else value)
    return invocation(configs, config, [*words, *values])


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        yield from _leaves(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(prefix + key, value)]
