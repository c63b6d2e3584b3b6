"""usage: tracegen list [kernel=NAME] [source=PATH] [only=GLOB] [format=table|jsonl]

Lists workloads. It needs no GPU.
"""

import json
from typing import Literal

from tracegen.api.settings import Invocation
from tracegen.api.sources import SOURCE_ALIASES, chosen_workloads
from tracegen.system.console import notice

ALIASES = SOURCE_ALIASES


def run(call: Invocation) -> int:
    """Print a line for each chosen workload. Returns the exit status: 2 if a workload file was refused, else 0."""
    from tracegen.simulation.describe import describe

    as_json: bool = call.get("format", Literal["table", "jsonl"]) == "jsonl"
    workloads, status = chosen_workloads(call)
    width = min(max(len(workload.name) for workload in workloads), 70)
    for workload in workloads:
        row = describe(workload)
        summary = f"skipped: {row['skip']}" if row["skip"] else row["dominant_l2"] or row["dominant_l1"] or ""
        print(json.dumps(row) if as_json else f"{workload.name:{width}}  {summary}")
    notice(f"{len(workloads)} workloads in {len({workload.group for workload in workloads})} groups.")
    return status
