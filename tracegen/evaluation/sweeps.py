"""Comparing the runs of a sweep: their means over seeds, and the best by validation score."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tracegen.evaluation.scoring import Evaluation
from tracegen.labels.taxonomy import LEVELS
from tracegen.system.wording import counted

Status = Literal["finished", "max_steps", "unfinished", "failed", "no model"]
"""`max_steps` went as far as its settings allow. `unfinished` was killed, was stopped by a timer, or still trains."""

VALIDATION = {level: f"val_{level}_macro_f1" for level in LEVELS}
"""The column of each level's validation score, which is per bin or launch."""


class Validation(NamedTuple):
    """What a run was validated on. Only scores on the same data can be ranked."""

    steps: str
    folds: int | None
    corpus: tuple[str, str]
    """Its source and its folder."""
    traces: tuple[Any, ...]
    """The traces' digests, and the steps of each class in them."""


_DIFFERENCES = {
    "steps": "some runs label bins and others launches",
    "folds": "the runs differ in folds=, so their validation scores rest on different traces",
    "corpus": "the runs were trained on different corpora",
    "traces": "the runs were validated on different traces or labels",
}


@dataclass(frozen=True)
class Run:
    """One job of a sweep."""

    folder: Path
    settings: Mapping[str, str]
    """Those that differ among the runs."""
    status: Status
    note: str = ""
    """Why it failed, or why it lacks scores."""
    source: str = ""
    seed: int | None = None
    epoch: int | None = None
    target: str = ""
    own_architecture: str = ""
    """The class to give as `architecture=`, if it is not built in."""
    validation: Validation | None = None
    leaks: bool = False
    """Whether its validation traces share a group with its training traces."""
    scores: Mapping[str, float | None] = field(default_factory=dict)
    """By column."""
    data: Mapping[str, Any] = field(default_factory=dict)
    """What it was scored on, as `data` in `metrics.json`."""
    warnings: Sequence[str] = ()
    """Those of its evaluation."""

    @property
    def is_complete(self) -> bool:
        """Whether it trained as long as its settings ask. No other run is in a mean, or can be the best."""
        return self.status in ("finished", "max_steps")

    def with_scores(self, evaluation: Evaluation) -> "Run":
        """The run with the scores of its model, under columns such as `trace_l1_macro_f1`."""
        scores = {
            f"{unit}_{level}_{name}": evaluation.metrics[unit][level][name]
            for name in ("macro_f1", "accuracy")
            for unit, level in evaluation.confusions
        }
        data, warnings = evaluation.metrics["data"], evaluation.metrics["warnings"]
        return replace(self, scores={**self.scores, **scores}, data=data, warnings=warnings)


class Mean(NamedTuple):
    """A score over seeds. `spread` is the sample standard deviation, and is unknown with one seed."""

    value: float | None
    spread: float | None = None


@dataclass(frozen=True)
class Setting:
    """The complete runs that differ only in their seed."""

    settings: Mapping[str, str]
    runs: Sequence[Run]

    @property
    def seeds(self) -> int:
        """How many different seeds it has."""
        return len({run.seed for run in self.runs})

    def mean(self, column: str) -> Mean:
        """The mean of a score, if every run has it. Runs that repeat a seed count once."""
        by_seed: dict[int | None, list[float]] = {}
        for run in self.runs:
            if (score := run.scores.get(column)) is None:
                return Mean(None)
            by_seed.setdefault(run.seed, []).append(score)
        scores = list(map(statistics.mean, by_seed.values()))
        return Mean(statistics.mean(scores), statistics.stdev(scores) if len(scores) > 1 else None)


class Choice(NamedTuple):
    """The best setting and its best run, if there are such, and a sentence on how they were chosen or why not."""

    reason: str
    setting: Setting | None = None
    run: Run | None = None


@dataclass(frozen=True)
class Sweep:
    """The runs of a sweep with their scores, and the best of them by validation score."""

    folder: Path
    runs: Sequence[Run]
    is_recorded: bool
    """False if the folder does not say which jobs its sweep had, so that all runs in it are taken."""
    part: str = ""
    """The part that the runs were scored on. Empty if they have only their validation scores."""
    evaluation: Evaluation | None = None
    """That of the best run."""

    def __repr__(self) -> str:
        start = f"Sweep of {counted(len(self.runs), 'run')} in {self.folder}."
        return "<" + "\n ".join([start, self.choice.reason, *self.warnings]) + ">"

    @property
    def best(self) -> Path | None:
        """The folder of the best run, or None if the runs cannot be ranked."""
        return self.choice.run.folder if self.choice.run else None

    @cached_property
    def settings(self) -> list[Setting]:
        """The complete runs by their settings. Scores on different data are never averaged."""
        alike: dict[Any, list[Run]] = {}
        for run in self.runs:
            if run.is_complete:
                alike.setdefault((*_but_seed(run).values(), run.validation), []).append(run)
        return [Setting(_but_seed(runs[0]), runs) for runs in alike.values()]

    @cached_property
    def choice(self) -> Choice:
        """The setting with the highest mean validation score, and its best run. No other score has a part in it."""
        runs = [run for run in self.runs if run.is_complete]
        if obstacle := _obstacle(runs):
            return Choice(f"There is no best run: {obstacle}.")
        targets = {run.target for run in runs}
        wanted = runs[0].target if len(targets) == 1 else "l1"
        levels = sorted(_shared_levels(runs), key=lambda level: level != wanted)
        columns = [VALIDATION[level] for level in levels]
        means = [[setting.mean(column).value or 0 for column in columns] for setting in self.settings]
        setting = self.settings[means.index(max(means))]
        run = max(setting.runs, key=lambda run: [run.scores[column] for column in columns])
        score = f"{'cross-' * _is_cross_validated(run)}validation macro-F1 at {levels[0].upper()}"
        if len(self.settings) > 1 and len(runs) > len(self.settings):
            words = " ".join(f"{key}={value}" for key, value in setting.settings.items())
            reason = f"The best setting by mean {score} is {words}, and its best run is {run.folder.name}."
        else:
            reason = f"The best run by {score} is {run.folder.name}."
        if len(targets) > 1:
            reason += " The runs differ in fit.target, and all have that score."
        if (tied := means.count(max(means))) > 1:
            reason += f" It is the first of {tied} settings with equal scores."
        return Choice(reason, setting, run)

    @property
    def columns(self) -> list[str]:
        """The scores that any run has a place for."""
        return list(dict.fromkeys([*VALIDATION.values(), *(column for run in self.runs for column in run.scores)]))

    @property
    def warnings(self) -> list[str]:
        """Sentences on what the figures leave out, and on simulated data."""
        names: dict[str, list[str]] = {}
        for run in self.runs:
            for text in filter(None, (run.note, *run.warnings)):
                names.setdefault(text, []).append(run.folder.name)
        of_runs = [
            f"All runs: {text}"
            if len(some) == len(self.runs)
            else f"Run{'s' * (len(some) > 1)} {', '.join(some)}: {text}"
            for text, some in names.items()
        ]
        lacking = sum(not run.is_complete for run in self.runs)
        sentences = {
            f"{self.folder} has no record of a sweep, so these are all the runs in it.": not self.is_recorded,
            f"No mean and no choice of the best counts the {counted(lacking, 'run')} that did not finish.": lacking,
            **dict.fromkeys(of_runs, True),
            "Scores on simulated traces say nothing about a real GPU.": any(
                run.source == "simulated" and not run.data for run in self.runs
            ),
        }
        return [text for text, applies in sentences.items() if applies]

    def per_run(self) -> list[dict[str, Any]]:
        """The rows of `runs.csv`: each run's settings that differ, its scores, and what they rest on."""
        return [
            {
                "run": run.folder.name,
                "status": run.status,
                **run.settings,
                "best": run is self.choice.run,
                "epoch": run.epoch,
                **{column: _rounded(run.scores.get(column)) for column in self.columns},
                **self._basis([run]),
                "n_traces": run.data.get("n_traces"),
                "n_groups": run.data.get("n_groups"),
                "note": " ".join(filter(None, (run.note, *run.warnings))),
            }
            for run in self.runs
        ]

    def per_setting(self) -> list[dict[str, Any]]:
        """The rows of `runs_by_setting.csv`: each score's mean and standard deviation over a setting's seeds."""
        return [
            {
                "runs": " ".join(run.folder.name for run in setting.runs),
                "n_seeds": setting.seeds,
                **setting.settings,
                "best": setting is self.choice.setting,
                **{
                    f"{column}_{name}": _rounded(figure)
                    for column in self.columns
                    for name, figure in zip(("mean", "std"), setting.mean(column), strict=True)
                },
                **self._basis(setting.runs),
            }
            for setting in self.settings
        ]

    def _basis(self, runs: Sequence[Run]) -> dict[str, Any]:
        scored = [run.data["leaks"] for run in runs if run.data]
        return {
            "source": _source(runs[0]),
            "val_leaks": any(run.leaks for run in runs) if runs[0].validation else None,
            "part": self.part if scored else "",
            "leaks": any(scored) if scored else None,
        }


def _obstacle(runs: Sequence[Run]) -> str | None:
    """Why these complete runs cannot be ranked."""
    if not runs:
        return "none has finished"
    validations = [run.validation for run in runs if run.validation]
    if len(validations) < len(runs):
        return "not every run has a validation score"
    for name, difference in _DIFFERENCES.items():
        if len({getattr(validation, name) for validation in validations}) > 1:
            return difference
    if any(run.leaks for run in runs):
        return "the validation traces share groups with the training traces, so their scores reward memorising"
    return None if _shared_levels(runs) else "no level has a validation score in every run"


def _shared_levels(runs: Sequence[Run]) -> list[str]:
    return [level for level, column in VALIDATION.items() if all(run.scores.get(column) is not None for run in runs)]


def _is_cross_validated(run: Run) -> bool:
    return bool(run.validation and run.validation.folds)


def _but_seed(run: Run) -> dict[str, str]:
    return {key: value for key, value in run.settings.items() if key != "seed"}


def _source(run: Run) -> str:
    return "simulated" if run.data.get("source") == "simulated" else run.source


def _rounded(score: float | None) -> float | None:
    return None if score is None else round(score, 4)
