"""What counters cost on this device, learnt as the batches run."""

from dataclasses import dataclass

_GUESS_S = 0.6
"""Per launch, until one is measured: the slow end of what public Hopper reports suggest for our replay passes."""
_LEAST_CLOSING_S = 8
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
    longest_closing_s: float = 0

    @property
    def launch_s(self) -> float:
        return self.seconds / self.launches if self.launches else _GUESS_S

    @property
    def closing_s(self) -> float:
        """Kept back from the budget for ncu to end, and for reading and storing its report."""
        return max(_LEAST_CLOSING_S, 2 * self.longest_closing_s)

    def needs_s(self, launches: int, *, started: bool = False) -> float:
        """The time to profile and store so many launches, with an ncu that has `started` or not."""
        return launches * self.launch_s + self.closing_s + (0 if started else self.start_s)

    def timeout_s(self, launches: int, base_s: float) -> float:
        return base_s + _PATIENCE * launches * self.launch_s
