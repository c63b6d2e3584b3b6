"""usage: tracegen record [launches=N] [skip=N] [out=DIR] -- COMMAND...

Runs any program under Nsight Compute with our metrics, for a bounded number of launches, and labels the result.
"""

from typing import Annotated

from msgspec import Meta

from tracegen.api.places import run_folder
from tracegen.api.predict import write_reports
from tracegen.api.settings import Invocation
from tracegen.cli.predict import labeller_of, print_reports
from tracegen.system.console import notice

TAKES_COMMAND = True


def run(call: Invocation) -> int:
    """Profile the command after `--`, label its launches as `predict` does, and return the exit status."""
    from tracegen.capture.ncu import CacheControl
    from tracegen.capture.record import record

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
