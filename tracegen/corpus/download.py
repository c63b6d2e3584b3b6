"""Fetches the public KernelSight corpus."""

import shutil
from pathlib import Path

from tracegen.corpus.assign import PARTS
from tracegen.corpus.layout import find_traces, split_file
from tracegen.corpus.splits import read_listing, read_tags
from tracegen.corpus.store import corpus_lock
from tracegen.system.console import notice
from tracegen.system.errors import InputError

DATA_SET = "williamhtan/kernelsight"
REVISION = "d8cd8e804e5b619aadbb082a1fb3a8791b60a680"
_NEEDED = ["splits/*.json", "kernels/*/tensor_input.npz", "kernels/*/labels.npz", "README.md", "LICENSE*"]


def download_kernelsight(root: Path) -> None:
    """Download the files of KernelSight that `root` lacks. If it has them all, no network is needed."""
    if _is_whole(root):
        return
    import huggingface_hub

    notice(f"Downloading KernelSight, by William Tan (Apache-2.0), into {root}.")
    cause = "some files are missing"
    try:
        huggingface_hub.snapshot_download(
            DATA_SET, repo_type="dataset", revision=REVISION, local_dir=root, allow_patterns=_NEEDED
        )
    except Exception as error:  # which errors mean "offline" depends on the HTTP library of the hub's version
        cause = getattr(error, "strerror", None) or type(error).__name__
    if not _is_whole(root):
        raise InputError(
            f"KernelSight could not be downloaded ({cause}); run this again to resume, or elsewhere run "
            f"`hf download {DATA_SET} --repo-type dataset --revision {REVISION} --local-dir kernelsight` "
            f"and copy that folder to {root}"
        )


def _is_whole(root: Path) -> bool:
    files = [split_file(root, part) for part in PARTS]
    if not all(file.exists() for file in files):
        return False
    present = {location.path for location in find_traces(root) if location.labels.exists()}
    return all(present.issuperset(read_listing(file)[0]) for file in files)


def without_split(root: Path, name: str) -> Path:
    """Make a corpus `<root>-<name>` with links to the traces of `root` and its tags, but no split. Returns its root."""
    other = root.with_name(f"{root.name}-{name}")
    with corpus_lock(other):
        if not (other / "kernels").exists():
            split_file(other, PARTS[0]).parent.mkdir(exist_ok=True)
            for tag in read_tags(root):
                shutil.copyfile(split_file(root, tag), split_file(other, tag))
            (other / "kernels").symlink_to(Path("..", root.name, "kernels"), target_is_directory=True)
    return other
