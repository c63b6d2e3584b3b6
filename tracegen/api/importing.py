"""The command `import`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tracegen.api.graphs import pairing_with
from tracegen.api.places import CAPTURED, expand, not_a_folder
from tracegen.api.settings import Invocation
from tracegen.corpus.importing import Imported, ImportSettings, import_profile
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import is_corpus, profile_window, trace_at
from tracegen.corpus.merging import Merged, merge_corpus
from tracegen.corpus.store import require_source, source_of_corpus
from tracegen.labels.taxonomy import label_named
from tracegen.readers.profile import read_profile
from tracegen.system.console import complain
from tracegen.system.errors import InputError
from tracegen.system.files import remove_abandoned


def import_all(
    call: Invocation,
    on_merged: Callable[[Path, Path, Merged], None],
    on_imported: Callable[[Path, Path, Imported], None],
) -> tuple[int, dict[str, list[str]]]:
    """Merge the named corpora and import the named profiles.

    After each, its callback gets its path, the corpus that it went into, and the result. Returns the exit status, which
    is 2 if any was refused, and the groups in which an imported profile was joined with others, each with the
    names of its profiles.
    """
    root = call.path("root") or CAPTURED
    settings = _settings(call)
    corpora, files = _corpora_and_files(call.files)
    corpora = [path for path in corpora if path in call.files or path.resolve() != root.resolve()]
    if not corpora and not files:
        raise InputError(
            f"{call.files[0]}: holds nothing but the corpus {root} itself; name profiles or another corpus"
        )
    if corpora and (settings != ImportSettings() or call.path("capture")):
        raise InputError(
            f"{corpora[0]}: is a corpus, whose traces keep their own labels and groups; "
            "import it in a command of its own, without label=, labels=, group= and capture="
        )
    pair = pairing_with(call.path("capture"), call.get("max_bytes", int))
    status = 0
    for corpus in corpora:
        try:
            if not call.path("root") and source_of_corpus(corpus) == "simulated":
                raise InputError(
                    f"{corpus}: is simulated, and {root} is for measured traces; give it a root=DIR of its own"
                )
            on_merged(corpus, root, merge_corpus(root, corpus, call.get("max_array_bytes", int)))
        except InputError as error:
            complain(error)
            status = 2
    if files:
        require_source(root, "measured")
        remove_abandoned(root)
    identities = set()
    for path in files:
        try:
            if trace_at(not_a_folder(path)):
                raise InputError(
                    f"{path}: is part of a stored trace; to merge its corpus, name the folder above `kernels`"
                )
            recording = pair(read_profile(path, call.get("max_bytes", int)), path)
            on_imported(path, root, import_profile(root, recording, path.name.partition(".")[0], settings))
            identities.add(recording.provenance.identity)
        except InputError as error:
            complain(error)
            status = 2
    return status, _found_programs(root, identities, call.get("max_array_bytes", int)) if identities else {}


def _found_programs(root: Path, identities: set[str], max_bytes: int) -> dict[str, list[str]]:
    try:
        entries = read_index(root, max_bytes)
    except InputError:  # another trace is damaged, which is no fault of this import
        return {}
    windows = [(entry, window) for entry in entries if (window := profile_window(entry.path))]
    imported = {entry.group for entry, window in windows if window.identity in identities}
    joined = {entry.group for entry, _ in windows if entry.group != entry.stored_group}
    names: dict[str, list[str]] = {group: [] for group in sorted(imported & joined)}
    for group, name, _ in sorted({(entry.group, window.name, window.identity) for entry, window in windows}):
        if group in names:
            names[group].append(name)
    return names


def _settings(call: Invocation) -> ImportSettings:
    texts: list[str | None] = [call.get(key, str | None) for key in ("label", "labels", "group")]
    label, labels, group = texts
    if labels not in (None, "", "operators", "names") or label == "names":
        raise InputError(
            "labels= takes names or operators, and label= takes a class; write labels=names or label=CLASS"
        )
    return ImportSettings(
        label=label and label_named(label.lower()).name,
        names=None if labels is None else labels == "names",
        group=group and group.encode(errors="replace").decode(),
    )


def _corpora_and_files(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The corpora among `paths` or in their folders, and the files outside those corpora, as `expand` lists them."""
    folders = [folder for path in paths for folder in (path, *_holding_kernels(path))]
    corpora = [folder for folder in dict.fromkeys(folders) if is_corpus(folder)]
    others = [path for path in paths if path not in corpora]
    files = expand(others) if others or not corpora else []
    return corpora, [file for file in files if file in others or set(corpora).isdisjoint(file.parents)]


def _holding_kernels(folder: Path) -> list[Path]:
    found = (path.parent for path in sorted(folder.rglob("kernels")))
    return [path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts)]
