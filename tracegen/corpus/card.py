"""The data card of an export: a README.md in Hugging Face's form."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from tracegen.corpus.assign import PARTS
from tracegen.corpus.index import Entry
from tracegen.corpus.public_copy import Copy
from tracegen.corpus.splits import Split
from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.traces.channels import channel_names

_TEMPLATE = Path(__file__).with_name("card.md.jinja")
_MOST_GROUPS = 200
_SIZES = {10**3: "n<1K", 10**4: "1K<n<10K", 10**5: "10K<n<100K", 10**6: "100K<n<1M", 10**7: "1M<n<10M"}


def data_card(
    copies: Sequence[Copy],
    split: Split,
    tags: Mapping[str, tuple[int, str]],
    left_out: Sequence[str] = (),
    licence: str | None = None,
) -> str:
    """The text of the card. `tags` has each tag's size and definition, and `left_out` the absent public profiles."""
    from huggingface_hub import DatasetCard, DatasetCardData

    entries = [copy.entry for copy in copies]
    source = entries[0].source
    part_of = {entry.path: name for name, part in split.parts.items() for entry in part}

    def per_part(title: str, names_of: Callable[[Entry], Iterable[str]], most: int | None = None) -> str:
        totals = Counter(name for entry in entries for name in names_of(entry))
        counts = Counter((name, part_of.get(entry.path)) for entry in entries for name in names_of(entry))
        rows = [[name, n, *(counts[name, part] for part in PARTS)] for name, n in sorted(totals.most_common(most))]
        return _table([title, "Traces", *PARTS], rows)

    credits = Counter((copy.credit.address, copy.credit.licence or "not stated") for copy in copies if copy.credit)
    origins = Counter(origin for copy in copies for origin in copy.origins)
    l1 = Counter(name for entry in entries for name in entry.l1_labels)
    l2 = Counter(name for entry in entries for name in entry.l2_labels)
    groups = len({entry.group for entry in entries})
    data = DatasetCardData(
        pretty_name="Simulated GPU traces" if source == "simulated" else "Measured GPU traces",
        license=licence,
        annotations_creators=["machine-generated"],
        task_categories=["other"],
        size_categories=[name for limit, name in _SIZES.items() if len(entries) < limit][:1],
        tags=["gpu", "timeseries", "tracegen", source],
        viewer=False,  # the Hub's viewer cannot show .npz files
    )
    card = DatasetCard.from_template(
        data,
        str(_TEMPLATE),
        simulated=source == "simulated",
        n_traces=len(entries),
        n_groups=groups,
        n_recordings=sum(entry.has_recording for entry in entries),
        n_foreign=sum(copy.is_foreign for copy in copies),
        n_unsplit=len(entries) - len(part_of),
        n_leaked=split.leaked(),
        n_unlisted_groups=max(groups - _MOST_GROUPS, 0),
        rule=split.rule,
        origins=origins,
        parts=_table(
            ["Part", "Traces", "Groups"], [[n, len(p), len({e.group for e in p})] for n, p in split.parts.items()]
        ),
        tag_table=_table(["Tag", "Traces", "Holds"], [[name, *cells] for name, cells in tags.items()]),
        classes=per_part("Dominant class", lambda entry: [entry.label.name or "(unlabelled)"]),
        l1_table=_table(["workload_l1", "L1 class", "Traces"], [[i, name, l1[name]] for i, name in enumerate(L1)]),
        l2_table=_table(
            ["workload_l2", "L2 class", "Within", "Traces"],
            [[i, name, L1[PARENT[i]], l2[name]] for i, name in enumerate(L2)],
        ),
        channel_names={
            name: _table(["Row", "Channel"], list(enumerate(channel_names(name))))
            for name in sorted({entry.channel_set for entry in entries})
        },
        motifs=per_part("Motif", lambda entry: [entry.location.motif]),
        groups=per_part("Group", lambda entry: [entry.group], _MOST_GROUPS),
        devices=per_part("Device", lambda entry: [entry.device]),
        channels=per_part("Channel set", lambda entry: entry.sets),
        flags=per_part("Flag", lambda entry: entry.flags),
        credits=_table(["Profile", "Licence", "Traces"], [[*key, n] for key, n in sorted(credits.items())]),
        left_out=_as_text(", ".join(left_out)),
        licence=_as_text(licence or ""),
    )
    return str(card).rstrip() + "\n"


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """A Markdown table; empty if it has no rows."""
    lines = [header, ["---"] * len(header), *rows] if rows else []
    return "\n".join(f"| {' | '.join(_as_text(str(cell)) for cell in line)} |" for line in lines)


def _as_text(text: str) -> str:
    """One line that Markdown shows as it is written: no markup, image or HTML."""
    line = html.escape("".join(char if char.isprintable() else " " for char in text), quote=False)
    return re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", line)
