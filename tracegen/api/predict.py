"""`tracegen.predict`, and the files of the command `predict`. See docs/predict.md."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypedDict, Unpack, overload

from tracegen.analysis import frames
from tracegen.analysis.inputs import Profile, read_input
from tracegen.analysis.predict import analyse
from tracegen.analysis.summary import Summary
from tracegen.api.graphs import pairing_with
from tracegen.api.places import expand, not_a_folder
from tracegen.api.settings import typed
from tracegen.corpus.layout import trace_at
from tracegen.labels.user_rules import read_rules, rules_from
from tracegen.report.prediction import write_prediction
from tracegen.system.console import complain, track
from tracegen.system.errors import InputError
from tracegen.system.files import EARLIER, safe_name, user_path, write_text
from tracegen.system.outputs import PREDICT_FILES, UNCOMPARED, new_result, report_files
from tracegen.traces.launches import COLUMNS, NOT_KERNELS, Launches
from tracegen.traces.npz import MAX_ARRAY_BYTES
from tracegen.traces.recording import Recording

if TYPE_CHECKING:
    import pandas

    from tracegen.analysis.comparison import Comparison, ComparisonSummary
    from tracegen.networks.model import Model

Labels = Literal["auto", "model"]
Rules = str | Path | dict[str, dict[str, str]]
Input = str | Path | Recording

_SUFFIXES = re.compile(r"(\.(pt|trace|json|gz|csv|txt|sqlite|npz|ncu-rep|nsys-rep))+$")


@dataclass(frozen=True)
class Result:
    """One profile's labelled launches, and where its GPU time went. The data frames need pandas."""

    launches: Launches
    summary: Summary
    """The content of `summary.json`."""
    path: Path
    """The profile as it was given. No file that is written holds its folders."""

    def __repr__(self) -> str:
        kernels = {name: ns for name, ns in self.time_ns.items() if name not in NOT_KERNELS}
        data, total = self.summary["data"], sum(kernels.values()) or 1
        largest = sorted(kernels.items(), key=lambda pair: -pair[1])[:3]
        shares = ", ".join(f"{name} {ns / total:.0%}" for name, ns in largest if ns)
        name = self.summary["file"]
        return f"<Result {name}: {data['n_launches']:,} {data['source']} launches, by time {shares}>"

    def to_frame(self) -> "pandas.DataFrame":
        """A row per launch, with the columns of `launches.csv`."""
        return frames.launches(self.launches)

    @property
    def time_ns(self) -> dict[str, int]:
        """Time per class, over all devices."""
        return self.summary["time_ns"]

    @property
    def steps(self) -> "pandas.DataFrame":
        """A row per step: `step`, `start_ns`, `duration_ns`, `launches`, `time_ns` and `summed_ns`.

        `forward_ns`, `backward_ns` and `optimizer_ns` are parts of `summed_ns`. A column per class, from `matmul_ns` to
        `unsure_ns`, divides `time_ns`. A server's steps also have a `kind` (`prefill`, `decode` or `mixed`), `requests`
        and `tokens`, as far as its marks state them.
        """
        return frames.steps(self.summary)

    @property
    def operators(self) -> "pandas.DataFrame":
        """A row per operator, shapes and types, longest first, with the columns of `operators.csv`."""
        return frames.operators(self.summary)

    @property
    def kernels(self) -> "pandas.DataFrame":
        """A row per kernel name, longest first: `name`, `l1`, `source`, `launches`, `time_ns` and `summed_ns`."""
        return frames.kernels(self.summary)

    @property
    def gaps(self) -> "pandas.DataFrame":
        """The 20 longest times in which a GPU was idle, longest first.

        The columns are `device`, `start_ns`, `duration_ns`, `step`, `waiting_for_host_ns`, `host`, `before`, `after`.
        """
        return frames.gaps(self.summary)

    def write(self, out: str | Path) -> Path:
        """Write the files of `tracegen predict` into the folder `out`, and return the path of `report.html`.

        An earlier report there moves to `out/earlier/`.
        """
        return Results({str(self.path): self}).write(out)


class Results(dict[str, Result]):
    """The results of several files, by path, in the order in which they were given.

    A Recording that was given in second place has the key `<recording 2>`.
    """

    def __repr__(self) -> str:
        launches = sum(len(result.launches.recording) for result in self.values())
        return f"<Results: {launches:,} launches in {len(self):,} files>"

    def to_frame(self) -> "pandas.DataFrame":
        """A row per launch, as in `launches.csv`, with a further column `file` before `step`. It needs pandas."""
        parts = [result.to_frame().assign(file=path) for path, result in self.items()]
        import pandas

        at = COLUMNS.index("step")
        return pandas.concat(parts, ignore_index=True)[[*COLUMNS[:at], "file", *COLUMNS[at:]]]

    def compare(self) -> "ComparisonSummary":
        """Return what `comparison.json` holds: `files`, `slow_rank`, `findings` and `warnings`."""
        if len(self) < 2:
            raise InputError(f"a comparison needs two or more profiles, not {len(self)}; give predict a list of them")
        from tracegen.analysis.comparison import Comparison

        names = _folder_names(list(map(Path, self)))
        named = {names[Path(path)]: result for path, result in self.items()}
        processes = {name: _processes(result) for name, result in named.items()}
        return Comparison({name: result.summary for name, result in named.items()}, (), processes).summary()

    def write(self, out: str | Path) -> Path:
        """Write the files of `tracegen predict` into the folder `out`, and return the path of `comparison.html`.

        For only one profile it is that of `report.html`. An earlier report there moves to `out/earlier/`.
        """
        if not self:
            raise InputError("there are no results to write; give predict one or more profiles")
        results, out = {Path(path): result for path, result in self.items()}, user_path(out)
        written = write_reports(list(results), results.__getitem__, out, "Writing")
        return out / ("comparison.html" if written.comparison else "report.html")


class _Options(TypedDict, total=False):
    model: "str | Path | Model | None"
    architecture: str | type | None
    labels: Labels
    rules: Rules | None
    max_bytes: int
    max_array_bytes: int
    step: int | None
    capture: str | Path | None


@overload
def predict(path: Input, **options: Unpack[_Options]) -> Result: ...  # type: ignore[overload-overlap]
@overload
def predict(path: Input | Sequence[Input], *more: Input, **options: Unpack[_Options]) -> Results: ...
def predict(
    path: Input | Sequence[Input],
    *more: Input,
    model: "str | Path | Model | None" = None,
    architecture: str | type | None = None,
    labels: Labels = "auto",
    rules: Rules | None = None,
    max_bytes: int = 8 << 30,
    max_array_bytes: int = MAX_ARRAY_BYTES,
    step: int | None = None,
    capture: str | Path | None = None,
) -> Result | Results:
    """Label each launch of a profile, and say where the GPU's time went. Nothing is written.

    One file or `Recording` gives a `Result`. Several, a list or a folder give `Results`, and the first bad file among
    them raises `InputError`. `model` is a `Model`, a checkpoint or a run's folder; by default it is the shipped model.
    `architecture` is as in `load_model`. `labels="model"` uses no rules. `rules` is a YAML file of your own, or the
    same as a dict: `{"kernels": {"my_attn*": "attention"}}`.
    `step` limits each result to the step with that number. `capture` is a profile of the capture of CUDA graphs, or a
    folder of them, whose operators go to the kernels of the replays.
    """
    labeller = Labeller(model, architecture, labels, rules, max_bytes, max_array_bytes, step, capture)
    if isinstance(path, Recording) and not more:
        return labeller.recording(path, "<recording>")
    if isinstance(path, str | Path) and not more and not user_path(path).is_dir():
        return labeller.file(user_path(path))
    inputs = [*(path if isinstance(path, Iterable) and not isinstance(path, str) else [path]), *more]
    if not inputs:
        raise InputError("no file given; name one or more profiles, or a folder of them")
    results = Results()
    for number, given in enumerate(inputs, 1):
        if isinstance(given, Recording):
            results[f"<recording {number}>"] = labeller.recording(given, f"<recording {number}>")
        elif not isinstance(given, str | os.PathLike):
            raise InputError(f"a {type(given).__name__} is not a profile; give a path or a Recording")
        else:
            results.update((str(file), labeller.file(file)) for file in expand([user_path(given)]))
    return results


class Labeller:
    """Labels profiles with the options of `predict`, which it checks and loads once for all of them."""

    def __init__(
        self,
        model: "str | Path | Model | None",
        architecture: str | type | None,
        labels: Labels,
        rules: Rules | None,
        max_bytes: int,
        max_array_bytes: int,
        step: int | None,
        capture: str | Path | None,
    ) -> None:
        typed(labels, Labels, "labels")
        self._limits: list[int] = [typed(max_bytes, int, "max_bytes"), typed(max_array_bytes, int, "max_array_bytes")]
        if step is not None and (isinstance(step, bool) or not isinstance(step, Integral)):
            raise InputError(f"step={step!r} is not a whole number; give the N of ProfilerStep#N, or leave it out")
        if rules and isinstance(rules, str | Path):
            user_rules = read_rules(user_path(rules))
        else:
            user_rules = rules_from(rules or {}, "rules=")
        self._options = (_loaded(model, architecture), labels, user_rules, None if step is None else int(step))
        self._pair = pairing_with(capture, self._limits[0])

    def file(self, path: Path) -> Result:
        """Label a profiler's file or a stored trace."""
        return Result(*analyse(self._read(not_a_folder(path)), path, *self._options), path)

    def _read(self, path: Path) -> Profile:
        profile = read_input(path, *self._limits)
        return Profile(self._pair(profile.recording, path), profile.stored)

    def recording(self, recording: Recording, name: str) -> Result:
        """Label a Recording, which messages and the summary call `name`."""
        if not len(recording):
            raise InputError(f"{name}: has no launches; give a Recording with at least one")
        return Result(*analyse(Profile(self._pair(recording, name)), Path(name), *self._options), Path(name))


def _loaded(model: "str | Path | Model | None", architecture: str | type | None) -> "Model | None":
    if architecture and not (model and isinstance(model, str | Path)):
        raise InputError("architecture= names your model's class; give its file with ckpt=FILE (in Python, model=PATH)")
    if not model:
        return None
    from tracegen.api.models import load_model  # only now, since it imports PyTorch
    from tracegen.networks.model import Model

    return model if isinstance(model, Model) else load_model(model, architecture)


class Written(NamedTuple):
    """What `write_reports` has written."""

    reports: dict[Path, tuple[Path, Summary]]
    """Each profile's path and summary, by the path of its page."""
    comparison: "Comparison | None"
    failed: list[str]
    """The name of each file that was refused, and the reason."""


def write_reports(
    files: Sequence[Path], label: Callable[[Path], Result], out: Path, title: str = "Labelling"
) -> Written:
    """Label each file and write its report into `out`. Several files get a subfolder each, and are compared.

    A bad file is named, and the others go on. An earlier report moves to `out/earlier/`, unless every file is refused.
    `title` is that of the progress bar.
    """
    for path in files:
        if _is_output(path, out):
            raise InputError(f"{path}: would be overwritten by the results; give another out=DIR")
    names, several = _folder_names(files), len(files) > 1
    summaries, processes, reports, failed = {}, {}, {}, []
    with new_result(out, "report", report_files) as folder:
        for path in track(files, title) if several else files:
            try:
                result = label(path)
            except InputError as error:
                complain(error)
                failed.append(_without_folders(error, path, names[path]))
                continue
            write_prediction(folder / names[path] if several else folder, result.launches, result.summary)
            summaries[names[path]], processes[names[path]] = result.summary, _processes(result)
            reports[(out / names[path] if several else out) / "report.html"] = path, result.summary
            del result  # only one file's launches are in memory at a time
        comparison = None
        if len(summaries) > 1:
            from tracegen.analysis.comparison import Comparison  # only now, so that one profile starts sooner
            from tracegen.report.comparison import write_compared

            write_compared(folder, comparison := Comparison(summaries, failed, processes))
        elif several and summaries:
            write_text(folder / UNCOMPARED, *summaries)
    return Written(reports, comparison, failed)


def _processes(result: Result) -> frozenset[str]:
    r = result.launches.recording
    return frozenset(() if r.thread_id is None else (r.threads[i].process for i in set(r.thread_id.tolist())))


def profiles_in(paths: Sequence[Path], out: Path) -> list[Path]:
    """`paths`, with each folder replaced by its files. Earlier results in `out` are not taken for profiles."""
    return [path for path in expand(paths) if path in paths or not _is_output(path, out)] or list(paths)


def _is_output(path: Path, out: Path) -> bool:
    return path.name in PREDICT_FILES and out.resolve() in path.resolve().parents


def _without_folders(error: InputError, path: Path, name: str) -> str:
    """A refusal as the comparison's files give it. A reason that may hold a path is left to the terminal."""
    read = trace.fullest if (trace := trace_at(path)) else path
    reason = str(error).removeprefix(f"{read}: ").removeprefix(f"{path}: ")
    if "/" in reason or "\\" in reason:
        reason = "it could not be labelled; give it to `tracegen predict` alone to see why"
    file = path.name.encode(errors="replace").decode()
    return f"{file}: {reason}" if name == safe_name(_SUFFIXES.sub("", path.name)) else f"{file} ({name}): {reason}"


def _folder_names(files: Sequence[Path]) -> dict[Path, str]:
    """Each file's name without its suffixes; where that is not enough, with its number among its namesakes."""
    stems = {path: safe_name(_SUFFIXES.sub("", _own_name(path))) for path in files}
    uses = Counter(stem.lower() for stem in stems.values())
    names, taken, seen = {}, {*PREDICT_FILES, EARLIER}, Counter[str]()
    for number, (path, stem) in enumerate(stems.items(), 1):
        seen[stem.lower()] += 1
        name = f"{stem}-{seen[stem.lower()]}" if uses[stem.lower()] > 1 else stem
        while name.lower() in taken:
            name += f"-{number}"
        names[path] = name
        taken.add(name.lower())
    return names


def _own_name(path: Path) -> str:
    """In a corpus, all traces have the same file names, and a trace is called as its folder is."""
    trace = trace_at(path)
    return trace.folder.name if trace and "_out" in trace.folder.parts else path.name
