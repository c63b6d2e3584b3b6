"""Resuming a run that began when its experiment had another size of network."""

import copy
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from tracegen.api.settings import Invocation
from tracegen.system.console import notice

if TYPE_CHECKING:
    from tracegen.networks.checkpoint import ModelMeta
    from tracegen.training.settings import TrainSettings


def with_stored_size(
    call: Invocation, settings: "TrainSettings", stored: "ModelMeta"
) -> "tuple[Invocation, TrainSettings]":
    """The command and its settings, with the run's own value for each `model.*` setting that the user did not give.

    This applies to the dilated networks of version 1 runs, which are those without `scaling.patterns`.
    """
    from tracegen.networks.architectures.dilated import Architecture
    from tracegen.networks.architectures.registry import config_of, described

    before, now = stored.architecture, settings.model
    if stored.scaling.patterns or not isinstance(call.settings["model"], dict):
        return call, settings
    if not (isinstance(before, Architecture) and isinstance(now, Architecture)):
        return call, settings
    kept = replace(now, **{key: value for key, value in asdict(before).items() if f"model.{key}" not in call.given})
    if kept != before or kept == now:
        return call, settings
    notice(
        f"The run keeps the architecture that it began with: {described(before)}. "
        "It goes on with this release's fit.* settings, unless you give the values that it began with."
    )
    config = copy.deepcopy(call.config)
    if config is not None:
        config.model = config_of(before)
    call = replace(call, settings=call.settings | {"model": config_of(before)}, config=config)
    return call, replace(settings, model=before)
