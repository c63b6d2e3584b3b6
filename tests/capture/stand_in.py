"""Stand-ins for the two GPU passes, and for ncu around the second. Run as a script, this is the ncu."""

import csv
import os
import signal
import subprocess
import sys
from pathlib import Path

NVTX = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"


def timeline(workload, raw):
    from builders import recording

    raw.write_text("[]")
    timed = recording([(0, 10), (20, 30)], ["aten::relu"] * 2, declared=workload.declared)
    twice = timed.take([0, 0]).with_provenance(details={"iterations": 2}, device={"capability": (9, 0)})
    return twice.with_provenance(group=workload.group)


def counters(workload, tag):
    if workload.variant == "kills_ncu":
        os.killpg(0, signal.SIGKILL)
    name = "another" if workload.variant == "differs" else "void kernel_0<float>(int)"
    row = [name, f'1  "<default domain>:{tag}:none:none:none:none:none:none" ', "(8, 1, 1)", 5, len(workload.variant)]
    with Path(os.environ["ROWS"]).open("a") as rows:
        csv.writer(rows).writerow(row)


def ncu(arguments):
    assert arguments[arguments.index("--clock-control") + 1] == "none"
    rows = Path(os.environ["ROWS"])
    rows.write_text("")
    with rows.with_name("starts").open("a") as starts:
        starts.write("x")
    status = subprocess.call(arguments[arguments.index("-P") - 1 :])
    if os.environ.get("REFUSE"):
        sys.exit("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    with Path(arguments[arguments.index("--export") + 1]).open("w") as report:
        table = csv.writer(report, quoting=csv.QUOTE_ALL)
        table.writerow(["ID", "Kernel Name", NVTX, "Grid Size", "gpu__time_duration.sum", "lts__t_sector_hit_rate.pct"])
        table.writerow(["", "", "", "", "ns", "%"])
        table.writerows([i, *row] for i, row in enumerate(csv.reader(rows.open())))
    sys.exit(status)


if __name__ == "__main__":
    ncu(sys.argv[1:])
