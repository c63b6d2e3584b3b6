"""From `kernel=NAME` to workloads."""

from fnmatch import fnmatchcase
from typing import Any

from omegaconf import OmegaConf

from tracegen.cli.arguments import Invocation
from tracegen.errors import InputError
from tracegen.resources import bundled
from tracegen.workloads.base import Source, Workload


def _source(config: dict[str, Any]) -> Source:
    return Source(config["module"], {key: value for key, value in config.items() if key != "module"})


def read_source(name: str) -> Source:
    config = OmegaConf.to_container(OmegaConf.load(bundled("configs") / "kernel" / f"{name}.yaml"), resolve=True)
    assert isinstance(config, dict)
    return _source({str(key): value for key, value in config.items()})


def built_in_sources() -> list[Source]:
    names = sorted(path.stem for path in (bundled("configs") / "kernel").glob("*.yaml"))
    return [read_source(name) for name in names if name != "all"]


def chosen_workloads(call: Invocation) -> list[Workload]:
    config: dict[str, Any] = call.get("kernel", dict)
    sources = [_source(config)] if "module" in config else built_in_sources()
    workloads = [workload for source in sources for workload in source.workloads()]
    only: str | None = call.get("only", str | None)
    chosen = [w for w in workloads if not only or w.variant == only or fnmatchcase(w.variant, only)]
    if not chosen:
        raise InputError(f"only={only} matches no variant; `tracegen list` shows their names")
    return chosen
