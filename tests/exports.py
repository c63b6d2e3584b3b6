"""A corpus to export, and a search through all that an export holds."""

import zipfile
from pathlib import Path

from builders import recording

from tracegen.corpus.layout import Location
from tracegen.corpus.store import store


def contents(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in Path(root).rglob("*") if path.is_file()}


def found_in(root, words):
    """Those of the words that any name or decompressed byte holds, also as NumPy stores text."""
    chunks = []
    for name, content in contents(root).items():
        chunks += name.encode(), content
        if name.endswith(".npz"):
            with zipfile.ZipFile(Path(root, name)) as archive:
                chunks += map(archive.read, archive.namelist())
    everything = b"\n".join(chunks)
    return {word for word in words if any(word.encode(code) in everything for code in ("utf-8", "utf-32-le"))}


def small_corpus(root, group="g{}", source="measured"):
    for i in range(6):
        made = recording([(0, 100 + i), (200, 300)], [("aten::mm", "aten::relu")[i % 2]] * 2, source=source)
        store(Location(root, "m", f"v{i}"), made.with_provenance(group=group.format(i)))
