"""The one rule for how often a workload runs. Counts chosen per workload would give its class away."""

TARGET_NS = 50_000_000
FEWEST, MOST = 3, 33


def iterations_for(iteration_ns: int) -> int:
    """Enough iterations for about 50 ms, between 3 and 33."""
    return min(max(round(TARGET_NS / max(iteration_ns, 1)), FEWEST), MOST)
