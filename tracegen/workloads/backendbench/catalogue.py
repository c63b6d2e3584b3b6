"""The distinct cases in a file or folder, each with the models that call it."""

from dataclasses import dataclass, field
from pathlib import Path

from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import visible_files
from tracegen.workloads.backendbench.records import Record, Unrecognised, read_records
from tracegen.workloads.backendbench.syntax import Case, Limits, parse


@dataclass
class Entry:
    """One distinct call, with the models that make it and how often they do so in total."""

    case: Case
    arguments: str
    """The text of the arguments, as the first record of this call spells it."""
    models: set[str] = field(default_factory=set)
    count: int = 0

    @property
    def is_synthetic(self) -> bool:
        """Whether no model makes this call. BackendBench adds such cases by enlarging the tensors of real ones."""
        return self.count == 0


def read_catalogue(source: str | Path, limits: Limits) -> tuple[list[Entry], list[InputError]]:
    """Return the distinct calls in a file or folder, and an error for each bad file. Bad files add no calls."""
    source = Path(source)
    entries: dict[str, Entry] = {}
    refusals = []
    for path in visible_files(source) if source.is_dir() else [source]:
        try:
            parsed = [(record, _parsed(record, limits)) for record in read_records(path, limits)]
        except InputError as error:
            if isinstance(error, Unrecognised) and path != source:
                notice(f"Passed over {path}, which holds no recorded calls.")
            else:
                refusals.append(InputError(f"{path}: {error}"))
            continue
        for record, case in parsed:
            entry = entries.setdefault(case.text, Entry(case, record.arguments.strip()))
            entry.count += record.calls
            entry.models.update(record.models)
    if not entries and not refusals:
        raise InputError(f"{source}: it holds no recorded calls; give operator logs, or a CSV or Parquet file of them")
    return list(entries.values()), refusals


def _parsed(record: Record, limits: Limits) -> Case:
    try:
        return parse(record.operator, record.arguments, limits)
    except InputError as error:
        raise InputError(f"{record.place}: {error}") from None
