"""What counters cost on this device, learnt as the batches run."""

from dataclasses import dataclass, field

_GUESS_S = 0.6
"""Per launch, until one is measured: the slow end of what public Hopper reports suggest for our replay passes."""
_FIRST_BATCH = 12
"""Launches. A short first batch measures the pace."""
_LARGEST_BATCH, _LONGEST_BATCH_S = 1500, 180
_LEAST_CLOSING_S = 8
_EXPORT_S = 0.02
"""Per launch, until a longer time is measured: what exporting and reading a report of NVIDIA's samples takes."""
_LARGE_BATCH = 100
"""In a batch of fewer launches, a slow closing says little about the time per launch."""
_PATIENCE = 4
"""A workload may take this many times the mean per launch before its own timeout begins to count."""


@dataclass
class Pace:
    launches: int = 0
    """Profiled so far."""
    seconds: float = 0
    """What they took, with the making of their inputs."""
    start_s: float = 0
    """What ncu last took to start and to profile a first kernel."""
    closings: list[tuple[int, float]] = field(default_factory=list)
    """For each batch, its launches and the seconds from its last launch until it was stored."""

    @property
    def launch_s(self) -> float:
        return self.seconds / self.launches if self.launches else _GUESS_S

    def batch_launches(self, left_s: float) -> float:
        """How many the next batch should have. The first large one leaves time for a slow export of its report."""
        if not self.launches:
            return _FIRST_BATCH
        each = max(self.launch_s, 1e-9)
        most = min(_LARGEST_BATCH, _LONGEST_BATCH_S / each)
        export_is_measured = any(count >= _LARGE_BATCH for count, _ in self.closings)
        return most if export_is_measured else min(most, max(_LARGE_BATCH, left_s / 2 / each))

    def closing_s(self, launches: int) -> float:
        """Kept back from the budget for ncu to end, and for reading and storing a report of so many launches."""
        fixed = min((seconds for _, seconds in self.closings), default=0)
        each = max([_EXPORT_S, *((seconds - fixed) / max(count, _LARGE_BATCH) for count, seconds in self.closings)])
        return max(_LEAST_CLOSING_S, 2 * fixed) + 1.5 * each * launches

    def needs_s(self, launches: int) -> float:
        """The time to start ncu, and to profile and store so many launches."""
        return self.start_s + launches * self.launch_s + self.closing_s(launches)

    def timeout_s(self, launches: int, base_s: float) -> float:
        return base_s + _PATIENCE * launches * self.launch_s
