"""`predict` with `max_slowdown=`, whose exit status is its verdict."""

import traceback

from tracegen.analysis.comparison import Comparison
from tracegen.analysis.gate import NOT_COMPARED, Verdict, allowed_slowdown, not_compared, verdict
from tracegen.analysis.summary import is_simulated
from tracegen.api.places import run_folder
from tracegen.api.predict import Written, write_reports
from tracegen.api.settings import Invocation
from tracegen.cli.main import until_the_reader_leaves
from tracegen.cli.predict import labeller_of, print_reports
from tracegen.system.errors import InputError
from tracegen.system.wording import counted


def run_gate(call: Invocation) -> int:
    """Write the reports of two files, and print the verdict last. Only a slowdown gives the exit status 1."""
    allowed = allowed_slowdown(call.settings["max_slowdown"])
    if len(call.files) != 2 or any(path.is_dir() for path in call.files):
        given = "a folder" if any(path.is_dir() for path in call.files) else counted(len(call.files), "file")
        raise InputError(f"max_slowdown= needs two files, not {given}; name the earlier profile, then the later one")
    status = NOT_COMPARED
    try:
        labeller = labeller_of(call)
        with until_the_reader_leaves(), run_folder(call.path("out")) as out:
            written = write_reports(list(dict.fromkeys(call.files)), labeller.file, out)
            status, text = _verdict(written, allowed)
            print_reports(written, out)
            print("", text, sep="\n", flush=True)
    except (InputError, OSError):
        raise
    except Exception:  # Python's own status would be 1
        traceback.print_exc()
        return NOT_COMPARED
    return status


def _verdict(written: Written, allowed: float) -> Verdict:
    if written.failed:
        return not_compared("a file could not be labelled.")
    summaries = [summary for _, summary in written.reports.values()]
    twice = dict.fromkeys(("the first file", "the second"), summaries[0])  # if one file was given twice
    status, text = verdict(written.comparison or Comparison(twice), allowed)
    return Verdict(status, text + " (simulated)" * any(map(is_simulated, summaries)))
