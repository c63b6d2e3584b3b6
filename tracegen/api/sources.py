"""From `kernel=NAME` to workloads."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from omegaconf import DictConfig, OmegaConf

from tracegen.api.composing import plain
from tracegen.api.settings import Invocation, typed
from tracegen.system.console import complain
from tracegen.system.errors import InputError
from tracegen.system.resources import config_groups
from tracegen.workloads.base import Source, Workload

_SHORTCUTS = ("source", "op", "max_per_class", "preset", "tune")
"""Settings of some sources that are written without `kernel.` in front."""


def _source(config: dict[str, Any], changes: dict[str, Any]) -> Source:
    options = {key: value for key, value in config.items() if key != "module"}
    for key in changes.keys() - options.keys():
        raise _not_taken(key)
    return Source(str(config["module"]), options | changes)


def _not_taken(key: str) -> InputError:
    takers = [name for name in config_groups()["kernel"] if key in _config(name)]
    remedy = f"kernel={' or '.join(takers)} does" if takers else "add --help to see its settings"
    return InputError(f"this kernel takes no {key}=; {remedy}")


def _config(name: str) -> dict[str, Any]:
    if not (path := config_groups()["kernel"].get(name)):
        raise InputError(f"there is no kernel={name}; choose from {', '.join(config_groups()['kernel'])}")
    config = OmegaConf.load(path)
    assert isinstance(config, DictConfig)
    return plain(config)


def read_source(name: str, **changes: Any) -> Source:
    """The workloads of `kernel=name`, with some of its settings changed."""
    return _source(_config(name), changes)


def built_in_sources(**changes: Any) -> list[Source]:
    """Every `kernel=NAME` that needs no files from elsewhere."""
    configs = map(_config, config_groups()["kernel"])
    return [_source(config, changes) for config in configs if "module" in config and "source" not in config]


def _included_sources(config: dict[str, Any], changes: dict[str, Any]) -> list[Source]:
    """The sources that a config lists under `include`. Each of its other settings goes to those that have it."""
    settings = config | changes
    names: list[str] = typed(settings.pop("include"), list[str], "kernel.include")
    included = list(map(_config, names))
    if not all("module" in kernel for kernel in included):
        raise InputError("kernel.include names a list of other kernels; name those themselves")
    for key, value in settings.items():
        if value is not None and not any(key in kernel for kernel in included):
            raise _not_taken(key)
    return [_source(kernel, {key: value for key, value in settings.items() if key in kernel}) for kernel in included]


def gather(sources: Sequence[Source]) -> tuple[list[Workload], int]:
    """The workloads, and an exit status: 2 if a file was refused while others were good."""
    refusals: list[InputError] = []
    workloads = [workload for source in sources for workload in source.workloads(refusals.append)]
    if not workloads:
        refusals = refusals or [InputError("these settings leave no workload; loosen them, or check source=")]
    for refusal in refusals if workloads else refusals[:-1]:
        complain(refusal)
    if not workloads:
        raise refusals[-1]
    return workloads, 2 if refusals else 0


def chosen_workloads(call: Invocation) -> tuple[list[Workload], int]:
    """The workloads that `kernel=` and `only=` choose, and an exit status as from `gather`."""
    config: dict[str, Any] = call.get("kernel", dict)
    if config and not {"module", "include"} & config.keys():
        raise InputError(
            f"kernel.{next(iter(config))} is set without kernel.module; choose kernel=NAME, or set the module"
        )
    changes = {key: call.settings[key] for key in _SHORTCUTS if call.settings[key] is not None}
    if "module" in config:
        sources = [_source(config, changes)]
    else:
        sources = _included_sources(config, changes) if config else built_in_sources(**changes)
    workloads, status = gather(sources)
    only: str | None = call.get("only", str | None)
    chosen = [w for w in workloads if not only or w.variant == only or fnmatchcase(w.variant, only)]
    chosen = chosen or [w for w in workloads if only and fnmatchcase(w.name, only)]  # as `list` prints them
    if not chosen:
        raise InputError(f"only={only} matches no variant; `tracegen list` shows their names")
    return chosen, status
