"""usage: tracegen export root=DIR out=DIR [licence=NAME] [hide=[WORD,...]]

Writes a corpus to publish: its traces without paths, host names and GPU UUIDs, its split and tags, checksums, and
README.md as its data card. A corpus that has no split is split first. licence= takes a Hugging Face licence id.
"""

from tracegen.api.settings import Invocation
from tracegen.cli.split import corpus_root, split_rule
from tracegen.corpus.export import CARD, export_corpus
from tracegen.public.manifest import public_credits
from tracegen.system.console import notice
from tracegen.system.errors import InputError


def run(call: Invocation) -> None:
    """Export the corpus, and print what the export holds."""
    root, out, rule = corpus_root(call), call.path("out"), split_rule(call)
    if not out:
        raise InputError("export needs a folder to write to; give a new or an empty one as out=DIR")
    hide: list[str | int] | str | int = call.get("hide", list[str | int] | str | int)
    result = export_corpus(
        root,
        out,
        rule,
        licence=call.get("licence", str | None),
        hide=hide if isinstance(hide, list) else [hide],
        published=public_credits(),
        max_bytes=call.get("max_array_bytes", int),
    )
    split = result.split
    if split.rule != rule:
        notice(f"The corpus has a split, which is exported as it is; `tracegen split root={root}` makes another.")
    if split.leaked():
        notice(split.leak_summary())
    sizes = ", ".join(f"{len(part)} {name}" for name, part in split.parts.items())
    print(f"Exported {result.traces} {result.source} traces from {root} to {out}: {sizes}.")
    print("Tags: " + ", ".join(f"{size} {name}" for name, size in result.tags.items()) + ".")
    if result.hidden_groups:
        print(f"{result.hidden_groups} groups were renamed, since their names may hold a path or a host name.")
    print(f"Read the data card before you publish: {out / CARD}")
