"""The commands that label profiles: `predict` and `record`."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from tracegen.analysis.findings import duration, findings, plain
from tracegen.analysis.summary import Summary, is_simulated
from tracegen.api.places import run_folder
from tracegen.api.predict import Labeller, Written, profiles_in, write_reports
from tracegen.api.settings import Invocation
from tracegen.report.notes import notes
from tracegen.report.prediction import class_rows
from tracegen.report.rule_offer import rule_offer
from tracegen.system.console import notice, print_list, print_table
from tracegen.system.errors import InputError
from tracegen.system.wording import counted
from tracegen.traces.launches import NOT_KERNELS


def run_predict(call: Invocation) -> int:
    """usage: tracegen predict FILE... [ckpt=FILE] [step=N] [labels=model] [rules=FILE] [capture=FILE|DIR] [out=DIR]
           tracegen predict BEFORE AFTER max_slowdown=0.05

    Labels each launch of a PyTorch profile, an Nsight Compute file, an Nsight Systems export or a trace, and
    says where a step's time goes, how efficient its operators are, and why the GPU is idle. Several files
    are also compared, and among the ranks of one job the slow one is named.

    With max_slowdown, the exit status is 1 if AFTER's steps are longer than BEFORE's by more than that share and
    than their spread, 2 if the steps cannot be compared, and otherwise 0.
    """
    if call.settings["max_slowdown"] is not None:
        from tracegen.cli.gate import run_gate

        return run_gate(call)
    labeller = labeller_of(call)
    with run_folder(call.path("out")) as out:
        files = _without_captures(profiles_in(call.files, out), call)
        return print_reports(write_reports(files, labeller.file, out), out)


def _without_captures(files: list[Path], call: Invocation) -> list[Path]:
    """What `capture=` names is no profile to compare, where it only lies in a folder that was given."""
    if not (capture := call.path("capture")):
        return files
    kept = [path for path in files if path in call.files or not path.resolve().is_relative_to(capture.resolve())]
    if not kept:
        raise InputError(f"capture={capture} takes in every file given; name the profiles, or the capture's own file")
    return kept


def labeller_of(call: Invocation) -> Labeller:
    """What labels a file with the command's settings."""
    unchecked = ("labels", "max_bytes", "max_array_bytes", "step")
    options: dict[str, Any] = {key: call.settings.get(key) for key in unchecked}
    options["capture"] = call.path("capture")
    return Labeller(call.path("ckpt"), call.get("architecture", str | None), rules=call.path("rules"), **options)


def print_reports(written: Written, out: Path) -> int:
    """Print what was written into `out`, and return the exit status.

    Nothing is printed while files are written, since a reader that stops early ends the command.
    """
    if compared := written.comparison:
        from tracegen.cli.comparison import print_comparison

        print_comparison(compared)
    else:
        for path, summary in written.reports.values():
            _print_summary(path, summary)
    if offer := rule_offer([summary for _, summary in written.reports.values()]):
        print(*[""] * (not compared), *offer, sep="\n")
    if compared:
        print(f"Each file's report is in its folder in {out.resolve()}")
        print(f"Comparison: {(out / 'comparison.html').resolve()}")
    else:
        for page in written.reports:
            print(f"Report: {page.resolve()}")
    return 2 if written.failed else 0


def _print_summary(path: Path, summary: Summary) -> None:
    """Print one profile's findings, its time per class, and its caveats."""
    data, only = summary["data"], "" if summary["step"] is None else f" in step {summary['step']}"
    launches = counted(data["n_launches"], f"{data['source']} launch")
    file = str(path).encode(errors="replace").decode()
    print(f"{file}: {launches}{only} on {plain(str(data['gpu'] or 'an unnamed GPU'), 200)}")
    print_list(findings(summary), " (simulated)" * is_simulated(summary))
    for device in summary["devices"]:
        rows = [
            [row["name"], "unknown", "", ""]
            if row["name"] in NOT_KERNELS and not summary["idle"]
            else [row["name"], duration(row["time_ns"]), f"{row['share']:.1%}", _count(row["launches"])]
            for row in class_rows(device)
        ]
        print_table([f"device {device['device']}", "time", "share", "launches"], rows)
    rated = summary["efficiency"]["covered_ns"] or summary["utilisation"]
    print(*notes(summary), *([] if rated else summary["efficiency"]["notes"][:1]), sep="\n")


def _count(launches: int) -> str:
    return f"{launches:,}" if launches else ""


def run_record(call: Invocation) -> int:
    """usage: tracegen record [launches=N] [skip=N] [out=DIR] -- COMMAND...

    Runs any program under Nsight Compute with our metrics, for a bounded number of launches, and labels the result.
    """
    from tracegen.capture.ncu import CacheControl
    from tracegen.capture.record import record

    for key in ("max_slowdown", "capture"):
        if call.settings[key] is not None:
            raise InputError(f"{key}= does not apply to a recording of Nsight Compute; give it to `tracegen predict`")
    labeller = labeller_of(call)
    launches: int = call.get("launches", Annotated[int, Meta(gt=0)])
    skip: int = call.get("skip", Annotated[int, Meta(ge=0)])
    stop: bool = call.get("stop", bool)
    cache_control: CacheControl = call.get("cache_control", CacheControl)
    with run_folder(call.path("out")) as out:
        report, status = record(call.command, out, launches, skip, stop, cache_control)
    if status:
        notice(f"The program ended with status {status}. Labelling the kernels that it launched until then.")
    return print_reports(write_reports([report], labeller.file, out), out) or int(status != 0)
