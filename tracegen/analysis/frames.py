"""A profile's launches, and the lists of its summary, as pandas data frames.

Columns and their types are the same for every profile, also where a frame is empty. Times are nanoseconds, and what a
file cannot show is a missing value.
"""

from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING

from tracegen.analysis.summary import Summary
from tracegen.traces.launches import CLASSES, COLUMNS, PHASES, Launches

if TYPE_CHECKING:
    from pandas import DataFrame

_CLASSES = (*CLASSES, "unsure")
_TEXT, _WHOLE, _WHOLE_OR_UNKNOWN, _REAL = "string", "int64", "Int64", "float64"


def launches(labelled: Launches) -> "DataFrame":
    """A row per launch, with the columns of `launches.csv`."""
    pandas = _pandas()
    frame = pandas.DataFrame(labelled.rows(), columns=COLUMNS).astype({"l2_confidence": float})
    step = labelled.schedule.step  # in `frame`, a missing step has turned all of them into floats
    return frame.assign(step=pandas.Series(step, dtype=_WHOLE_OR_UNKNOWN).mask(step < 0))


def steps(summary: Summary) -> "DataFrame":
    """A row per step, with a column for each phase and class, and a server's kind and size of batch."""
    no_times = {} if summary["idle"] else {"start_ns": None, "duration_ns": None}
    rows = (
        {
            **step,
            **no_times,
            **{f"{phase}_ns": step["phases"].get(phase, 0) if step["phases"] else None for phase in PHASES},
            **{f"{name}_ns": step["classes"].get(name, 0) for name in _CLASSES},
        }
        for step in summary["steps"]
    )
    return _frame(
        rows,
        step=_WHOLE,
        **dict.fromkeys(("start_ns", "duration_ns"), _WHOLE_OR_UNKNOWN),
        **dict.fromkeys(("launches", "time_ns", "summed_ns"), _WHOLE),
        **{f"{phase}_ns": _WHOLE_OR_UNKNOWN for phase in PHASES},
        **{f"{name}_ns": _WHOLE for name in _CLASSES},
        kind=_TEXT,
        **dict.fromkeys(("requests", "tokens"), _WHOLE_OR_UNKNOWN),
    )


def operators(summary: Summary) -> "DataFrame":
    """The rows of `operators.csv`. FLOPs and bytes are floats, since they can outgrow 64 bits."""
    return _frame(
        summary["operators"],
        **dict.fromkeys(("operator", "shapes", "dtypes", "l1"), _TEXT),
        calls=_WHOLE_OR_UNKNOWN,
        time_ns=_WHOLE,
        **dict.fromkeys(("flops", "bytes", "tflops", "gb_per_s"), _REAL),
        bound=_TEXT,
        share_of_peak=_REAL,
        above_peak="bool",
        **dict.fromkeys(("above_peak_cause", "gpu"), _TEXT),
    )


def kernels(summary: Summary) -> "DataFrame":
    """A row per kernel name, with the class and the source of labels that have most of its time."""
    rows = ({**row, "l1": next(iter(row["classes"])), "source": row["sources"][0]} for row in summary["kernels"])
    return _frame(rows, name=_TEXT, l1=_TEXT, source=_TEXT, launches=_WHOLE, time_ns=_WHOLE, summed_ns=_WHOLE)


def gaps(summary: Summary) -> "DataFrame":
    """A row for each of the longest gaps."""
    return _frame(
        summary["gaps"],
        **dict.fromkeys(("device", "start_ns", "duration_ns"), _WHOLE),
        **dict.fromkeys(("step", "waiting_for_host_ns"), _WHOLE_OR_UNKNOWN),
        **dict.fromkeys(("host", "before", "after"), _TEXT),
    )


def _frame(rows: Iterable[Mapping[str, object]], **types: str) -> "DataFrame":
    """Column by column, so that whole numbers never pass through floats."""
    pandas, rows = _pandas(), list(rows)
    return pandas.DataFrame({key: pandas.Series([row[key] for row in rows], dtype=types[key]) for key in types})


def _pandas() -> ModuleType:
    try:
        import pandas
    except ImportError as error:
        remedy = "install it, or read the rows from result.summary and result.launches.rows()"
        raise ImportError(f"a data frame needs pandas; {remedy}") from error
    return pandas
