"""usage: tracegen capture kernel=NAME backend=estimate [only=GLOB] [root=DIR]

Runs workloads into a corpus. Run again, it captures what is still missing.
"""

from tracegen.cli.arguments import Invocation
from tracegen.cli.places import ESTIMATED
from tracegen.cli.sources import chosen_workloads

SWEEPS = True


def run(call: Invocation) -> None:
    from tracegen.capture.sweep import sweep

    root = call.path("root") or ESTIMATED
    print(f"{sweep(chosen_workloads(call), root)} new simulated traces in {root}.")
