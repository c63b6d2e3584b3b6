"""From `kernel=NAME` to workloads."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from omegaconf import DictConfig, OmegaConf

from tracegen.cli.arguments import Invocation
from tracegen.cli.composing import plain
from tracegen.cli.main import complain
from tracegen.errors import InputError
from tracegen.resources import bundled, config_groups
from tracegen.workloads.base import Source, Workload

_SHORTCUTS = ("source", "op", "max_per_class", "preset", "tune")
"""Settings of some sources that are written without `kernel.` in front."""
SOURCE_ALIASES = {"model": "kernel.model"}


def _source(config: dict[str, Any], changes: dict[str, Any]) -> Source:
    options = {key: value for key, value in config.items() if key != "module"}
    for key in changes.keys() - options.keys():
        raise InputError(f"this kernel takes no {key}=; docs/workloads.md says which kernel=NAME does")
    return Source(str(config["module"]), options | changes)


def read_source(name: str, **changes: Any) -> Source:
    """The workloads of `kernel=name`, with some of its settings changed."""
    config = OmegaConf.load(bundled("configs") / "kernel" / f"{name}.yaml")
    assert isinstance(config, DictConfig)
    return _source(plain(config), changes)


def built_in_sources(**changes: Any) -> list[Source]:
    """Every `kernel=NAME` that needs no files from elsewhere."""
    names = [name for name in config_groups()["kernel"] if name != "all"]
    return [read_source(name, **changes) for name in names if "source" not in read_source(name).options]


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
    if config and "module" not in config:
        raise InputError(
            f"kernel.{next(iter(config))} is set without kernel.module; choose kernel=NAME, or set the module"
        )
    changes = {key: call.settings[key] for key in _SHORTCUTS if call.settings[key] is not None}
    workloads, status = gather([_source(config, changes)] if "module" in config else built_in_sources(**changes))
    only: str | None = call.get("only", str | None)
    chosen = [w for w in workloads if not only or w.variant == only or fnmatchcase(w.variant, only)]
    chosen = chosen or [w for w in workloads if only and fnmatchcase(w.name, only)]  # as `list` prints them
    if not chosen:
        raise InputError(f"only={only} matches no variant; `tracegen list` shows their names")
    return chosen, status
