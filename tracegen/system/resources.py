"""Where the files that ship with tracegen lie, where it caches its own, and how many cores it may use."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


def bundled(name: str) -> Path:
    """Return the absolute path of `configs`, `models` or `data/starter`, in a checkout or in the installed wheel."""
    checkout = _PACKAGE.parent
    is_checkout = (checkout / "pyproject.toml").is_file() and (checkout / "configs").is_dir()
    return (checkout if is_checkout else _PACKAGE / "_bundled") / name


def config_groups(folder: Path | None = None) -> dict[str, dict[str, Path]]:
    """Each config group's files by option name, in a user's `folder` of configs or else in tracegen's own."""
    groups: dict[str, dict[str, Path]] = {}
    for path in sorted((folder or bundled("configs")).glob("*/*.yaml"), key=lambda path: path.stem):
        groups.setdefault(path.parent.name, {})[path.stem] = path
    return groups


def cache_dir(name: str) -> Path:
    """A folder in the user's cache, or under `TRACEGEN_CACHE` where that is set."""
    import platformdirs

    return Path(os.environ.get("TRACEGEN_CACHE") or platformdirs.user_cache_dir("tracegen")).resolve() / name


def usable_cores() -> int:
    """Count the cores that this process may run on. Under Slurm or `taskset` that is fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
