"""usage: tracegen predict FILE... [ckpt=FILE] [labels=model] [rules=FILE] [out=DIR]

Labels each launch of a PyTorch profile, an Nsight Compute file, an Nsight Systems export or a trace, and
says where the GPU's time went. Several files are also compared.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tracegen.cli.arguments import Invocation
from tracegen.cli.inputs import expand, for_each_file
from tracegen.cli.places import new_run
from tracegen.cli.tables import print_table
from tracegen.corpus.layout import trace_at
from tracegen.files import safe_name
from tracegen.labels.user_rules import read_rules

TAKES_FILES = True
_MOST_COLUMNS = 6


def run(call: Invocation) -> int:
    files = expand(call.files)
    return label_files(files, call.path("out") or new_run(), options_of(call))


def options_of(call: Invocation) -> dict[str, Any]:
    """The arguments of `predict`, checked once for all files."""
    from tracegen.classify.checkpoint import BEST
    from tracegen.classify.model import Model

    checkpoint, rules = call.path("ckpt"), call.path("rules")
    return {
        "labels": call.get("labels", Literal["auto", "model"]),
        "rules": read_rules(rules) if rules else None,
        "model": Model.load(checkpoint / BEST if checkpoint.is_dir() else checkpoint) if checkpoint else None,
        "max_bytes": call.get("max_bytes", int),
        "max_array_bytes": call.get("max_array_bytes", int),
    }


def label_files(files: Sequence[Path], out: Path, options: Mapping[str, Any]) -> int:
    from tracegen.classify.predict import predict
    from tracegen.report.comparison import comparison, write_comparison
    from tracegen.report.prediction import write_prediction

    summaries: dict[str, Any] = {}

    def label(path: Path) -> None:
        result, name = predict(path, **options), _folder_name(path, summaries)
        page = write_prediction(out / name if len(files) > 1 else out, result.launches, result.summary)
        summaries[name] = result.summary
        _print(result.summary)
        print(f"Report: {page.resolve()}" + "\n" * (len(files) > 1))

    status = for_each_file(files, label)
    if len(summaries) > 1:
        if len(summaries) <= _MOST_COLUMNS:
            print_table(*comparison(summaries))
        print(f"Comparison: {write_comparison(out, summaries).resolve()}")
    return status


def _folder_name(path: Path, taken: Collection[str]) -> str:
    trace = trace_at(path)
    stem = safe_name(trace.folder.name if trace else path.name.lstrip(".").partition(".")[0])
    names = (f"{stem}-{n}" if n > 1 else stem for n in itertools.count(1))
    return next(name for name in names if name.lower() not in map(str.lower, taken))


def _print(summary: Mapping[str, Any]) -> None:
    from tracegen.report.page import duration
    from tracegen.report.prediction import class_rows, notes

    data = summary["data"]
    gpu = "".join(filter(str.isprintable, str(data["gpu"] or "an unnamed GPU")))
    print(f"{summary['file']}: {data['n_launches']:,} {data['source']} launches on {gpu}")
    for device in summary["devices"]:
        rows = [
            [
                row["name"],
                duration(row["time_ns"]),
                f"{row['share']:.1%}",
                f"{row['launches']:,}" if row["launches"] else "",
            ]
            for row in class_rows(device)
        ]
        print_table([f"device {device['device']}", "time", "share", "launches"], rows)
    print(*notes(summary), sep="\n")
