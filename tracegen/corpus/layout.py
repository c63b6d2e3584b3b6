"""Where a trace's files lie in a corpus."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tracegen.errors import InputError

IMPORTED = "imported"
"""The motif of the traces that come from profiles."""

_TENSOR = "input/tensor_input.npz"
_LABELS = "labels/labels.npz"
_RECORDING = "recording.npz"
TRACE_FILES = (_TENSOR, _LABELS, _RECORDING)
"""Within a trace's folder."""


@dataclass(frozen=True, order=True)
class Location:
    """A trace's place: `kernels/<motif>/_out/<variant>` under a root."""

    root: Path
    motif: str
    variant: str

    def __post_init__(self) -> None:
        inside = PurePosixPath(self.motif, self.variant)
        if inside.is_absolute() or ".." in inside.parts:
            raise InputError(f"{str(inside)!r} would leave the corpus; give the workload a plain name")

    @cached_property
    def path(self) -> str:
        """The trace as a split file names it."""
        return str(PurePosixPath("kernels", self.motif, "_out", self.variant, _TENSOR))

    @property
    def name(self) -> str:
        return f"{self.motif}/{self.variant}".rstrip("/")

    @property
    def folder(self) -> Path:
        return self.tensor.parents[1]

    @property
    def tensor(self) -> Path:
        """Written last, so a trace is whole if this file exists."""
        return self.root / self.path

    @property
    def labels(self) -> Path:
        return self.folder / _LABELS

    @property
    def recording(self) -> Path:
        return self.folder / _RECORDING

    @property
    def fullest(self) -> Path:
        """The Recording where there is one, else the tensor."""
        return self.recording if self.recording.exists() else self.tensor

    @property
    def failure(self) -> Path:
        """Why the workload has no trace, or no counters. Any raw files lie beside it."""
        return self.root / "failures" / self.motif / self.variant / "failure.json"


def trace_at(path: Path) -> Location | None:
    """The trace that `path` is the folder or a file of, wherever that folder lies."""
    path = path.absolute()
    for folder in (path, *path.parents[:2]):
        loose = _Loose(folder, "", "")
        if path in (folder, loose.tensor, loose.labels, loose.recording) and (
            loose.tensor.is_file() or loose.recording.is_file()
        ):
            return loose
    return None


class _Loose(Location):
    """A trace whose root is its own folder."""

    @property
    def path(self) -> str:
        return _TENSOR


def find_traces(root: Path) -> list[Location]:
    """Every finished trace under `root`, sorted."""
    return _find(root, _TENSOR)


def find_recordings(root: Path) -> list[Location]:
    return _find(root, _RECORDING)


def find_failures(root: Path, motif: str = "") -> list[Path]:
    return sorted((root / "failures" / motif).rglob("failure.json"))


def _find(root: Path, ending: str) -> list[Location]:
    name = PurePosixPath(ending).name
    top, found = str(root / "kernels"), []
    for folder, _, files in os.walk(top, followlinks=True):
        if name in files:
            key = f"{folder.removeprefix(top)}/{name}".replace(os.sep, "/")
            if match := re.fullmatch(f"/([^/]+)/_out/(?:(.+)/)?{ending}", key):
                found.append((match[1], match[2] or ""))
    return [Location(root, *place) for place in sorted(found)]


def split_file(root: Path, part: str) -> Path:
    return root / "splits" / f"{part}.json"


class ProfileWindow(NamedTuple):
    name: str
    identity: str
    window: str


def profile_window(path: str) -> ProfileWindow | None:
    """What the `Location.path` of an imported trace says; None for any other trace."""
    match = re.fullmatch(f"kernels/{IMPORTED}/_out/([^/]+)-([0-9a-f]{{16}})/(w\\d+)/{_TENSOR}", path)
    return ProfileWindow(*match.groups()) if match else None
