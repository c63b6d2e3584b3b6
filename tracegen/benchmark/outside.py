"""Someone else's predictions, from a CSV file."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from tracegen.benchmark.measures import Guess
from tracegen.labels.taxonomy import UNLABELLED, Label, label_named
from tracegen.system.errors import InputError
from tracegen.system.text import delimiter_of, encoding_of
from tracegen.traces.labelling import dominant, to_codes
from tracegen.training.examples import Examples

_WHOLE = -1
_FORM = "give a CSV file with the columns path, and l1 or l2, like the predictions.csv that `evaluate` writes"


def read_predictions(path: Path, test: Examples) -> list[Guess]:
    """Read a CSV file of predictions, and return a guess for each test trace, in order.

    A row predicts a whole trace, or one step if its `step` cell is filled. Steps without a row take their trace's
    class, and a trace without a row of its own takes the class that its steps have for the most time.
    """
    lengths = {entry.path: len(trace) for entry, trace in zip(test.entries, test.traces, strict=True)}
    answers: dict[str, dict[int, Label]] = defaultdict(dict)
    for line, row in _rows(path):
        if row["path"] in lengths:
            try:
                step, label = _step(row.get("step", ""), lengths[row["path"]]), _label(row)
                if answers[row["path"]].setdefault(step, label) != label:
                    raise InputError(
                        "its class contradicts an earlier row for the same trace and step; keep one of them"
                    )
            except InputError as error:
                raise InputError(f"{path}: line {line}: {error}") from None
    if missing := [name for name in lengths if name not in answers]:
        raise InputError(
            f"{path}: has no row for {len(missing)} of the {len(lengths)} test traces, such as {missing[0]}; "
            "predict every trace in splits/test.json, or with folds=N every trace of the corpus"
        )
    guesses = []
    for name, trace in zip(lengths, test.traces, strict=True):
        whole = answers[name].pop(_WHOLE, None)
        l1, l2 = np.array([answers[name].get(step, whole or UNLABELLED) for step in range(len(trace))]).T
        guesses.append(Guess(*(whole or dominant(to_codes(l1, l2), trace.weight)), l1, l2))
    return guesses


def count_seen(path: Path, test: Examples) -> int:
    """How many of the test traces are of a group that the model saw, going by the column that `evaluate` writes."""
    return len({row["path"] for _, row in _rows(path) if row.get("seen_in")} & {entry.path for entry in test.entries})


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); {_FORM}") from None
    lines = io.StringIO(raw.decode(encoding_of(raw), "replace"), newline=None)
    for above, line in enumerate(lines):
        if "path" not in line.lower():  # such as a title above the header
            continue
        rows = csv.reader(chain([line], lines), delimiter=delimiter_of(line))
        try:
            header = [cell.strip().lower() for cell in next(rows)]
            if "path" in header and {"l1", "l2"} & set(header):
                for row in rows:
                    yield above + rows.line_num, {"path": ""} | dict(zip(header, map(str.strip, row), strict=False))
                return
        except csv.Error as error:
            raise InputError(f"{path}: line {above + rows.line_num}: {error}; check its quotes") from None
    raise InputError(f"{path}: has no header that names its columns; {_FORM}")


def _step(text: str, length: int) -> int:
    text = text.removesuffix(".0")  # as pandas writes a column that has gaps
    if text and not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) < length):
        raise InputError(
            f"step {text[:20]!r} is not in the trace; use 0 to {length - 1}, or leave it empty for the whole trace"
        )
    return int(text) if text else _WHOLE


def _label(row: dict[str, str]) -> Label:
    coarse, fine = (label_named(row[level].lower()) if row.get(level) else UNLABELLED for level in ("l1", "l2"))
    return Label(coarse.l1 if coarse.l1 >= 0 else fine.l1, fine.l2)
