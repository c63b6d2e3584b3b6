"""usage: tracegen predict FILE... [ckpt=FILE] [step=N] [labels=model] [rules=FILE] [out=DIR]

Labels each launch of a PyTorch profile, an Nsight Compute file, an Nsight Systems export or a trace, and
says where a step's time goes, how efficient its operators are, and why the GPU is idle. Several files
are also compared, and among the ranks of one job the slow one is named.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from tracegen.api.inputs import expand, for_each_file
from tracegen.api.places import run_folder
from tracegen.api.settings import Invocation
from tracegen.corpus.layout import trace_at
from tracegen.labels.user_rules import read_rules
from tracegen.system.console import progress_bar
from tracegen.system.errors import InputError
from tracegen.system.files import EARLIER, safe_name, write_text
from tracegen.system.outputs import UNCOMPARED, new_result, report_files

TAKES_FILES = True
_SUFFIXES = re.compile(r"(\.(pt|trace|json|gz|csv|txt|sqlite|npz|ncu-rep|nsys-rep))+$")
_OUTPUTS = (
    "launches.csv", "operators.csv", "summary.json", "perfetto.json", "report.html", "comparison.csv",
    "comparison_kernels.csv", "ranks.csv", "comparison.html",
)  # fmt: skip


def run(call: Invocation) -> int:
    """Label the files. The exit status is 2 if any of them was refused."""
    found = expand(call.files)
    with run_folder(call.path("out")) as out:
        earlier = {path for path in found if path.name in _OUTPUTS and out.resolve() in path.resolve().parents}
        for path in earlier & set(call.files):
            raise InputError(f"{path}: would be overwritten by the results; give another out=DIR")
        return label_files([path for path in found if path not in earlier] or call.files, out, options_of(call))


def options_of(call: Invocation) -> dict[str, Any]:
    """The arguments of `predict`, checked once for all files."""
    checkpoint, rules = call.path("ckpt"), call.path("rules")
    architecture: str | None = call.get("architecture", str | None)
    if architecture and not checkpoint:
        raise InputError("architecture= names the class of your own model; give that model with ckpt=FILE")
    model = None
    if checkpoint:
        from tracegen.networks.model import Model  # only now, since it imports PyTorch

        model = Model.load(checkpoint, architecture)
    return {
        "labels": call.get("labels", Literal["auto", "model"]),
        "rules": read_rules(rules) if rules else None,
        "model": model,
        "max_bytes": call.get("max_bytes", int),
        "max_array_bytes": call.get("max_array_bytes", int),
        "step": call.get("step", int | None) if "step" in call.settings else None,
    }


def label_files(files: Sequence[Path], out: Path, options: Mapping[str, Any]) -> int:
    """Label each file with these `options_of`, write and print the results, and compare them if there are several.

    An earlier report in `out` moves to `out/earlier/`, unless every file is refused.
    """
    from tracegen.analysis.comparison import Comparison
    from tracegen.analysis.predict import predict
    from tracegen.cli.printing import print_findings, print_summary, print_tables
    from tracegen.report.comparison import write_compared
    from tracegen.report.prediction import write_prediction

    summaries: dict[str, Any] = {}
    errors: dict[Path, str] = {}
    names, several = _folder_names(files), len(files) > 1

    def label(path: Path) -> None:
        try:
            result, name = predict(path, **options), names[path]
            write_prediction(aside / name if several else aside, result.launches, result.summary)
            summaries[name] = result.summary
        except InputError as error:
            errors[path] = str(error)
            raise
        finally:
            advance()

    with new_result(out, "report", report_files) as aside:
        with progress_bar("Labelling", len(files)) if several else nullcontext(lambda: None) as advance:
            status = for_each_file(files, label)
        failed = [errors.get(path, str(path)) for path in files if names[path] not in summaries]
        compared = Comparison(summaries, failed) if len(summaries) > 1 else None
        if compared:
            write_compared(aside, compared)
        elif several and summaries:
            write_text(aside / UNCOMPARED, *summaries)

    # Only now, since a reader that stops early ends the command.
    if compared:
        print_findings(compared)
    for name, summary in summaries.items():
        print_summary(summary)
        print(f"Report: {(out / (name * several) / 'report.html').resolve()}" + "\n" * several)
    if compared:
        print_tables(compared)
        print(f"Comparison: {(out / 'comparison.html').resolve()}")
    return status


def _folder_names(files: Sequence[Path]) -> dict[Path, str]:
    """Each file's name without its suffixes; where that is not enough, with its folder's, or else with a number."""
    places = {path: (trace.folder if (trace := trace_at(path)) else path.absolute()) for path in files}
    stems = {path: _SUFFIXES.sub("", place.name) for path, place in places.items()}
    uses = Counter(stem.lower() for stem in stems.values())
    names, taken = {}, {*_OUTPUTS, EARLIER}
    for number, (path, stem) in enumerate(stems.items(), 1):
        name = safe_name(f"{places[path].parent.name[:50]}-{stem}" if uses[stem.lower()] > 1 else stem)
        while name.lower() in taken:
            name += f"-{number}"
        names[path] = name
        taken.add(name.lower())
    return names
