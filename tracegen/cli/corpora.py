"""The commands around corpora: `split`, `export`, `import`, `show` and `download`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tracegen.api.corpora import export, split_corpus
from tracegen.api.importing import import_all
from tracegen.api.settings import Invocation
from tracegen.api.show import Contents, Picture, show
from tracegen.corpus.assign import PARTS, class_of
from tracegen.corpus.export import CARD
from tracegen.corpus.importing import Imported
from tracegen.corpus.index import Entry
from tracegen.corpus.layout import split_file
from tracegen.corpus.merging import Merged
from tracegen.corpus.splits import Split
from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.public.files import save_files
from tracegen.public.manifest import matching, public_files
from tracegen.system.console import complain, print_table
from tracegen.system.wording import counted
from tracegen.traces.caveats import caveats, describe_data
from tracegen.traces.channels import missing_channels, preferred_sets, sets_of
from tracegen.traces.labelling import CODE_L1, CODE_L2, ORIGINS, launch_labels
from tracegen.traces.recording import Ints
from tracegen.traces.replays import paired_launches

if TYPE_CHECKING:
    from tracegen.evaluation.explaining import Explanation


def run_split(call: Invocation) -> None:
    """usage: tracegen split [root=DIR] [split=grouped|stratified] [seed=N] [steps=bins|launches]

    Writes splits/{train,val,test}.json. A split that the same settings made is extended, not replaced.
    split.max_per_class=N takes at most that many traces of each class.
    """
    made = split_corpus(call)
    _print_coverage(made.split, *made.coverage)
    if made.mendable:
        print(
            "Some classes have no test trace, or more in test than in train, because a stored split moves no trace. "
            f"A new split, with fresh=true, mends {', '.join(made.mendable)}."
        )
    if left_out := len(made.corpus) - sum(map(len, made.split.parts.values())):
        print(f"{left_out} traces are in no part, since their classes have more than split.max_per_class.")
    print(made.split.leak_summary())
    print(f"The {made.rule.name} split of {made.corpus.source} traces is in {made.corpus.root / 'splits'}.")


def _print_coverage(split: Split, coarse: dict[str, list[int]], fine: dict[str, list[int]]) -> None:
    parts = split.parts.values()

    def tested(names: list[str]) -> str:
        return f"{sum(fine[name][-1] > 0 for name in names)} of {len(names)}"

    below = {l1: [name for name in fine if L1[PARENT[L2.index(name)]] == l1] for l1 in coarse}
    print_table(
        [
            "class of launches" if split.rule and split.rule.steps == "launches" else "class",
            *PARTS,
            "L2 classes tested",
        ],
        [
            *([name, *counts, tested(below[name])] for name, counts in coarse.items()),
            ["all traces", *map(len, parts), tested(list(fine))],
            ["all groups", *(len({entry.group for entry in part}) for part in parts), ""],
        ],
    )
    untested = [name for name, counts in coarse.items() if not counts[-1]]
    untested += [name for l1 in coarse if l1 not in untested for name in below[l1] if not fine[name][-1]]
    if untested:
        print(f"No test trace: {', '.join(untested)}.")
    if behind := [name for name, (train, _, test) in (coarse | fine).items() if train < test]:
        print(f"Fewer traces in train than in test: {', '.join(behind)}.")


def run_export(call: Invocation) -> None:
    """usage: tracegen export root=DIR out=DIR [licence=NAME] [hide=[WORD,...]] [keep_groups=true]

    Writes a corpus to publish: its traces without paths, host names and GPU UUIDs, its split and tags, checksums, and
    README.md as its data card. A corpus that has no split is split first. licence= takes a Hugging Face licence id.
    The group names of imported profiles are hidden; keep_groups=true keeps those that hold no host name or path.
    """
    result = export(call)
    print(
        f"Exported {result.traces} {result.source} traces from {result.root} to {result.out}: {result.split.sizes()}."
    )
    print("Tags: " + ", ".join(f"{size} {name}" for name, size in result.tags.items()) + ".")
    if result.hidden_groups:
        print(f"{result.hidden_groups} groups were renamed, since their names may hold a path, a host or a person.")
    print(f"Read the data card before you publish: {result.out / CARD}")


_MOST_NAMES = 4


def run_import(call: Invocation) -> int:
    """usage: tracegen import FILE_OR_CORPUS... [root=DIR] [label=CLASS] [labels=names] [group=NAME] [capture=FILE]

    Turns profiles into labelled traces, in windows of 512 launches. A folder stands for the files in it.
    Profiles of one program, such as the ranks of a job, form one group. group= joins further ones.
    capture= is a profile of the capture of CUDA graphs, whose operators then label the kernels of the replays.
    To change the labels or the group of a profile in the corpus, import it again with that setting.
    A corpus is merged into root with its own labels and groups, so label=, labels= and group= are refused beside one.
    """
    status, programs = import_all(call, _print_merged, _print_imported)
    for group, profiles in programs.items():
        names = ", ".join(profiles[:_MOST_NAMES]) + ", ..." * (len(profiles) > _MOST_NAMES)
        print(f"{len(profiles)} profiles are one group, {group!r}, as they share kernels or a group name: {names}")
    return status


def _print_merged(corpus: Path, root: Path, merged: Merged) -> None:
    print(f"{corpus}: {merged.new} new {merged.source} traces in {root}; {merged.present} were there already")
    notes = {
        f"{merged.further_runs} are further runs of workloads that {root} had; both are kept": merged.further_runs,
        f"{merged.regrouped} joined a group that has another name in {root}": merged.regrouped,
        f"{merged.differing} have other labels or channels in {root}, which keeps its own": merged.differing,
        f"its split is not copied; to use that, train with root={corpus}": merged.new
        and split_file(corpus, "train").exists(),
    }
    for line, applies in notes.items():
        if applies:
            print(f"  {line}")


def _print_imported(path: Path, root: Path, result: Imported) -> None:
    recording, traces = result.recording, len(result.windows)
    codes, origins = np.hstack([launch_labels(window) for window in result.windows])
    print(
        f"{path}: {len(recording)} launches, {recording.duration_ns.sum()} ns, "
        f"{(CODE_L1[codes] >= 0).mean():.1%} with an L1 class, {(CODE_L2[codes] >= 0).mean():.1%} with L2; "
        + (f"{result.new} new traces in {root}" if result.new else f"its {traces} traces are in {root} already")
        + (f" ({result.updated} updated)" if result.updated else "")
    )
    for line in _notes(result, origins):
        print(f"  {line}")


def _notes(result: Imported, origins: Ints) -> Iterator[str]:
    recording, provenance, policy = result.recording, result.recording.provenance, result.recording.label_policy
    if missing := missing_channels(recording, preferred_sets(sets_of(recording))):
        yield f"missing channels: {', '.join(missing)}"
    data, kept = describe_data(recording), sum(map(paired_launches, result.windows)) - paired_launches(recording)
    if kept and recording.pairing is None:  # the stored traces need no capture
        data["graph_replays"] = None
    yield from caveats(data)
    if kept:
        yield f"kept from an earlier capture=: the operators of {counted(kept, 'further launch')}"
    if (graphs := len(recording.graphs)) and "graphs_not_expanded" not in provenance.flags:
        yield f"not labelled: {counted(graphs, 'CUDA graph')} whose kernels the file does not list"

    durations = np.concatenate([window.duration_ns for window in result.windows])
    time = np.bincount(origins + 1, np.maximum(durations, 1), len(ORIGINS) + 1)
    shares = dict(zip(("unlabelled", *ORIGINS), time / time.sum(), strict=True))
    yield "kernel time by label origin: " + ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share)
    if shares["unlabelled"] > 0.5:
        yield "to label the rest, give label=CLASS if it is all one operation" + ", or labels=names" * (
            not policy.names
        )
    if recording.declared and policy.names:
        yield f"label={recording.declared} comes before labels=names; an empty label= clears it"

    if not provenance.group.endswith(provenance.identity):
        yield f"group: {provenance.group}"


_MOST_REASONS = 15


def run_show(call: Invocation) -> None:
    """usage: tracegen show PATH [out=FILE] [ckpt=FILE]

    Draws a trace, given its folder or one of its files, or summarises a corpus. out= may end in .png, .pdf or .svg.
    ckpt= adds a model's answer for the trace, the channels that decided, and the nearest training traces.
    """
    shown = show(call)
    if isinstance(shown, Picture):
        print(f"{call.files[0]}: {shown.title}.")
        if shown.asked:
            _print_answer(shown.asked.explanation, shown.asked.notes)
        print(f"Picture: {shown.file.resolve()}")
    else:
        _print_contents(call.files[0], shown)


def _print_answer(why: "Explanation", notes: Sequence[str]) -> None:
    from tracegen.report.explanation import answer_in_words, likeliest_in_words, value_in_words

    print(*notes, sep="\n")
    print(f"\nAnswer: {answer_in_words(why)}.\nLikeliest classes, before calibration: {likeliest_in_words(why)}.\n")
    if why.channels:
        print(f"The channels that decided for {why.answer} and against {why.rival}, with their medians over time:")
        usual = [f"usual for\n{name}" for name in (why.answer, why.rival) if why.nearest]
        rows = [[name, f"{fall:+.2f}", *map(value_in_words, values)] for name, fall, *values in why.channels]
        print_table(["channel", "log-odds", "this trace", *usual], (row[: 3 + len(usual)] for row in rows))
    else:
        print(f"No channel alone decided for {why.answer} and against {why.rival}.")
    print()
    if why.nearest:
        print_table(["nearest training traces", "true class", "similarity"], why.nearest, 2)
    else:
        print("The model's training traces are unknown. If you have its corpus, name it with root=DIR.")
    print()


def _print_contents(root: Path, contents: Contents) -> None:
    entries, part_of, failures = contents
    sources = " and ".join(sorted({entry.source for entry in entries}))
    covered = len({entry.label.l2 for entry in entries} - {-1})
    print(f"{root}: {len(entries)} {sources} traces in {len({e.group for e in entries})} groups, ", end="")
    print(f"with {covered} of the {len(L2)} L2 classes as a dominant class.")
    columns: dict[str, Callable[[Entry], Sequence[str]]] = {
        "dominant class": lambda entry: [class_of(entry) or "(unlabelled)"],
        "motif": lambda entry: [entry.location.motif],
        "device": lambda entry: [entry.device],
        "channels": lambda entry: sorted(entry.sets),
        "flag": lambda entry: entry.flags,
        "part": lambda entry: [part_of.get(entry.path, "(none)")] if part_of else [],
    }
    for title, names_of in columns.items():
        groups = defaultdict(list)
        for entry in entries:
            for name in names_of(entry):
                groups[name].append(entry.group)
        if groups:
            print()
            print_table(
                [title, "traces", "groups"],
                ([n, len(members), len(set(members))] for n, members in sorted(groups.items())),
            )
    print(f"\n{len(failures)} workloads or files failed or were skipped.")
    if failures:
        example = {(failure.status, failure.reason): failure.workload for failure in failures}
        reasons = Counter((failure.status, failure.reason) for failure in failures).most_common(_MOST_REASONS)
        print_table(["status", "reason", "such as", "workloads"], ([*key, example[key], n] for key, n in reasons), 3)


def run_download(call: Invocation) -> int:
    """usage: tracegen download [NAME...] [out=DIR] [source=DIR]

    Puts public profiles into a folder, to try `predict` or `import` on.
    A NAME may be a glob. Without one, it lists them.
    """
    if not call.files:
        rows = ([f.name, f.form, f.group, f.repo, f.licence, f.launches] for f in public_files())
        print_table(["name", "form", "group", "GitHub repository", "licence", "launches"], rows, 5)
        return 0
    saved = save_files(
        matching([name.as_posix() for name in call.files]), call.path("out") or Path("profiles"), call.path("source")
    )
    for file, target in saved.paths.items():
        print(f"{target}: from {file.repo} ({file.licence})")
    for file, reason in saved.unavailable.items():
        complain(f"{file.name}: {reason}")
    return 2 if saved.unavailable else 0
