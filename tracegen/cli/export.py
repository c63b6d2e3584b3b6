"""usage: tracegen export root=DIR out=DIR [licence=NAME] [hide=[WORD,...]]

Writes a corpus to publish: its traces without paths, host names and GPU UUIDs, its split and tags, checksums, and
README.md as its data card. A corpus that has no split is split first. licence= takes a Hugging Face licence id.
"""

from tracegen.api.corpora import export
from tracegen.api.settings import Invocation
from tracegen.corpus.export import CARD


def run(call: Invocation) -> None:
    """Export the corpus, and print what the export holds."""
    result = export(call)
    print(
        f"Exported {result.traces} {result.source} traces from {result.root} to {result.out}: {result.split.sizes()}."
    )
    print("Tags: " + ", ".join(f"{size} {name}" for name, size in result.tags.items()) + ".")
    if result.hidden_groups:
        print(f"{result.hidden_groups} groups were renamed, since their names may hold a path or a host name.")
    print(f"Read the data card before you publish: {result.out / CARD}")
