"""The list of public profiles. The project holds their addresses and checksums, and none of the files."""

import csv
import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import quote

import msgspec

from tracegen.system.errors import InputError
from tracegen.traces.recording import Credit

MANIFEST = Path(__file__).with_name("manifest.csv")

_RAW_FILES = "https://raw.githubusercontent.com"
_SUFFIXES = {"nsys-rep": ".nsys-rep", "ncu-rep": ".ncu-rep", "ncu-csv": ".csv", "ncu-txt": ".txt"}
_WITH_SAMPLES = ("a100_cnn_gpu_metrics",)


class PublicFile(msgspec.Struct, frozen=True):
    """A row of the manifest."""

    file: str
    """Where a local copy lies, under `data.source`."""
    form: str
    """Of the original: `kineto`, `nsys-rep`, `ncu-rep`, `ncu-csv` or `ncu-txt`."""
    group: str
    launches: int
    repo: str
    commit: str
    path: str
    sha256: str
    licence: str
    label: str = ""
    """The L1 class, where the whole file is one operation. Model-labelled, from kernel, file and folder names."""
    total_ns: int | None = None

    @property
    def name(self) -> str:
        """The profile's name in commands and corpora, such as `h100_qwen`."""
        return PurePosixPath(self.file).name.partition(".")[0]

    @property
    def file_name(self) -> str:
        """What the downloaded original is called."""
        return self.name + _SUFFIXES.get(self.form, ".json.gz" if self.path.endswith(".gz") else ".json")

    @property
    def url(self) -> str:
        """Where the original is downloaded from: GitHub, or the mirror that `TRACEGEN_PUBLIC_URL` names."""
        host = os.environ.get("TRACEGEN_PUBLIC_URL") or _RAW_FILES
        if not host.startswith(("http://", "https://")):
            raise InputError(f"TRACEGEN_PUBLIC_URL is {host!r}; give an address that starts with https://, or unset it")
        return f"{host.rstrip('/')}/{self.repo}/{self.commit}/{quote(self.path)}"

    @property
    def credit(self) -> Credit:
        """The original's web page, commit and licence, which every trace made from it stores."""
        return Credit(
            f"https://github.com/{self.repo}/blob/{self.commit}/{quote(self.path)}", self.commit, self.licence
        )


CORPORA: dict[str, Callable[[PublicFile], bool]] = {
    "public": lambda file: not file.form.startswith("ncu"),
    "public_counters": lambda file: file.form.startswith("ncu") or file.name in _WITH_SAMPLES,
}
"""For each `data=NAME`, whether a file belongs to that corpus."""


def public_files() -> list[PublicFile]:
    """Every row of the manifest, in its order."""
    with MANIFEST.open(encoding="utf-8", newline="") as stream:
        rows = [{column: text for column, text in row.items() if text} for row in csv.DictReader(stream)]
    return msgspec.convert(rows, list[PublicFile], strict=False)


def public_credits() -> dict[tuple[str, int], Credit]:
    """The credit of each public profile, by its name and its number of launches, as `export_corpus` takes them."""
    return {(file.name, file.launches): file.credit for file in public_files()}


def matching(patterns: Sequence[str]) -> list[PublicFile]:
    """The files whose name, or whose `file` column, fits one of the globs."""
    files, chosen = public_files(), []
    for pattern in patterns:
        found = [file for file in files if fnmatchcase(file.name, pattern) or fnmatchcase(file.file, pattern)]
        if not found:
            raise InputError(f"{pattern!r} matches no public profile; `tracegen download` alone lists their names")
        chosen += found
    return list(dict.fromkeys(chosen))
