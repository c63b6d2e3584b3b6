"""Predicts how long ncu will take on this device, from the batches that it has profiled so far."""

from dataclasses import dataclass, field

_GUESS_S = 0.6
"""Assumed seconds per launch until one is measured. It is the slow end of what public Hopper reports suggest."""
_FIRST_BATCH = 12
"""Launches in the first batch. It is short, since its purpose is to measure the time per launch."""
_LARGEST_BATCH, _LONGEST_BATCH_S = 1500, 180
_LEAST_CLOSING_S = 8
_EXPORT_S = 0.02
"""Least seconds per launch assumed for exporting and reading a report, as measured on NVIDIA's sample reports."""
_LARGE_BATCH = 100
"""With fewer launches than this, the time to close a batch is mostly fixed cost, and says little about each launch."""
_PATIENCE = 4
"""A workload's timeout is extended by this many times what its launches are expected to take."""


@dataclass
class CostPerLaunch:
    """The measured timings of ncu on one device, and the batch sizes and time limits that follow from them."""

    launches: int = 0
    """The launches profiled so far."""
    seconds: float = 0
    """The time that profiling them took, including making their inputs."""
    start_s: float = 0
    """The seconds that ncu last took to start and to profile a first kernel."""
    closings: list[tuple[int, float]] = field(default_factory=list)
    """For each batch, its launches and the seconds from its last launch until it was stored."""

    @property
    def launch_s(self) -> float:
        """The mean seconds to profile one launch, or a cautious guess before any is measured."""
        return self.seconds / self.launches if self.launches else _GUESS_S

    def batch_launches(self, left_s: float) -> float:
        """Return how many launches the next batch should have, with `left_s` seconds of the budget left.

        Until a large report has been exported, a batch takes about half of that time at most, in case exporting is
        slow.
        """
        if not self.launches:
            return _FIRST_BATCH
        each = max(self.launch_s, 1e-9)
        most = min(_LARGEST_BATCH, _LONGEST_BATCH_S / each)
        export_is_measured = any(count >= _LARGE_BATCH for count, _ in self.closings)
        return most if export_is_measured else min(most, max(_LARGE_BATCH, left_s / 2 / each))

    def closing_s(self, launches: int) -> float:
        """Return the seconds to reserve for ncu to exit, and for reading and storing a report of `launches`."""
        fixed = min((seconds for _, seconds in self.closings), default=0)
        each = max([_EXPORT_S, *((seconds - fixed) / max(count, _LARGE_BATCH) for count, seconds in self.closings)])
        return max(_LEAST_CLOSING_S, 2 * fixed) + 1.5 * each * launches

    def needs_s(self, launches: int) -> float:
        """Return the seconds needed to start ncu, profile this many launches, and store the results."""
        return self.start_s + launches * self.launch_s + self.closing_s(launches)

    def timeout_s(self, launches: int, base_s: float) -> float:
        """Return the seconds after which a counter pass counts as hung: `base_s` plus an allowance per launch."""
        return base_s + _PATIENCE * launches * self.launch_s
