"""Where a trace's files lie in a corpus, and what KernelSight's folder names say of its group."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tracegen.system.errors import InputError
from tracegen.system.files import whole_folders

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
        """The path of the tensor within the corpus, which is how split files name a trace."""
        return str(PurePosixPath("kernels", self.motif, "_out", self.variant, _TENSOR))

    @property
    def name(self) -> str:
        """`<motif>/<variant>`, as messages name a trace."""
        return f"{self.motif}/{self.variant}".rstrip("/")

    @property
    def folder(self) -> Path:
        """The folder that holds the trace's files."""
        return self.tensor.parents[1]

    @property
    def tensor(self) -> Path:
        """The file of channels by time bins. It is written last, so a trace is whole if this file exists."""
        return self.root / self.path

    @property
    def labels(self) -> Path:
        """The file with the class of each bin."""
        return self.folder / _LABELS

    @property
    def recording(self) -> Path:
        """The file with every launch. Traces from other programs have none."""
        return self.folder / _RECORDING

    @property
    def fullest(self) -> Path:
        """The Recording where there is one, else the tensor."""
        return self.recording if self.recording.exists() else self.tensor

    @property
    def failure(self) -> Path:
        """The file that says why the workload has no trace, or no counters. Any raw files lie beside it."""
        return self.root / "failures" / self.motif / self.variant / "failure.json"


def trace_at(path: Path) -> Location | None:
    """The trace whose folder or file `path` is, inside a corpus or not. None for any other path."""
    path = path.absolute()
    for folder in (path, *path.parents[:2]):
        loose = loose_trace(folder)
        if path in (folder, loose.tensor, loose.labels, loose.recording) and (
            loose.tensor.is_file() or loose.recording.is_file()
        ):
            return loose
    return None


def loose_trace(folder: Path) -> Location:
    """The place of a trace in `folder`, which need not be in a corpus."""
    return _Loose(folder, "", "")


class _Loose(Location):
    """A trace whose root is its own folder."""

    @property
    def path(self) -> str:
        return _TENSOR


def find_traces(root: Path) -> list[Location]:
    """The place of every finished trace in the corpus `root`, sorted."""
    return _find(root, _TENSOR)


def find_recordings(root: Path) -> list[Location]:
    """The place of every Recording in the corpus `root`, with or without its trace, sorted."""
    return _find(root, _RECORDING)


def find_failures(root: Path, motif: str = "") -> list[Path]:
    """Every `failure.json` in the corpus `root`, for one `motif` or for all, sorted."""
    return sorted(Path(root, "failures", motif).rglob("failure.json"))


def is_corpus(folder: Path) -> bool:
    """Whether `folder` is the root of a corpus, with at least one trace or Recording."""
    return bool(find_traces(folder) or find_recordings(folder))


def _find(root: Path, ending: str) -> list[Location]:
    name = PurePosixPath(ending).name
    top, found = str(root / "kernels"), []
    for folder, folders, files in os.walk(top, followlinks=True):
        if any(below[0] == "." for below in folders):
            folders[:] = whole_folders(Path(folder), folders)
        if name in files:
            key = f"{folder.removeprefix(top)}/{name}".replace(os.sep, "/")
            if match := re.fullmatch(f"/([^/]+)/_out/(?:(.+)/)?{ending}", key):
                found.append((match[1], match[2] or ""))
    return [Location(root, *place) for place in sorted(found)]


def split_file(root: Path, part: str) -> Path:
    """The file that lists the traces of a part or a tag. It need not exist."""
    return Path(root, "splits", f"{part}.json")


class ProfileWindow(NamedTuple):
    """The parts of an imported trace's folder, `<name>-<identity>/<window>`."""

    name: str
    identity: str
    window: str


def profile_window(path: str) -> ProfileWindow | None:
    """The profile and the window that a `Location.path` names; None for a trace that was not imported."""
    match = re.fullmatch(f"kernels/{IMPORTED}/_out/([^/]+)-([0-9a-f]{{16}})/(w\\d+)/{_TENSOR}", path)
    return ProfileWindow(*match.groups()) if match else None


def profile_folders(root: Path) -> dict[str, str]:
    """The name of each imported profile's folder in the corpus `root`, by the profile's identity."""
    folder = Location(root, IMPORTED, "").folder
    names = whole_folders(folder, [path.name for path in folder.glob("*")])
    return {name.rpartition("-")[2]: name for name in names if "-" in name}


def by_profile(locations: Iterable[Location]) -> dict[Path, list[Location]]:
    """Those of the `locations` that are windows of a profile, by that profile's folder."""
    windows: dict[Path, list[Location]] = {}
    for location in locations:
        if profile_window(location.path):
            windows.setdefault(location.folder.parent, []).append(location)
    return windows


FURTHER_RUN = re.compile(r"(^|/)run-[0-9a-f]{12}$")
"""Ends the variant of a merged trace if the corpus had another run of the same workload."""

_DTYPE_AND_SEED = re.compile(r"(^|[/_])dt-[a-z0-9]+(_s\d+)?")
_GEMM = ("gemm", r"r[HMN]|sw?\d+|b\d")
_MICRO = r"[TIB]\d+"
_MOTIFS = {
    # motif: (the operation that it runs, the parts of a variant's name that are only options)
    "cutlass_gemm": _GEMM,
    "cutlass_ws_overlap": _GEMM,
    "cutlass_fp8_gemm": _GEMM,
    "cutlass_fmha": ("cutlass_fmha", r"causal|no"),
    **{motif: (motif, _MICRO) for motif in ("vector_add", "gather", "scatter", "reduction", "wgmma")},
}


def group_from_path(motif: str, variant: str) -> str:
    """The group's name: the motif and the variant, without dtype, seed and launch options."""
    problem = _DTYPE_AND_SEED.sub("", FURTHER_RUN.sub("", variant))
    if motif in _MOTIFS:
        motif, option = _MOTIFS[motif]
        problem = "_".join(part for part in problem.split("_") if not re.fullmatch(option, part))
    return f"{motif}:{problem}"
