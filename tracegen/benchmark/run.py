"""Trains our model and the baselines on the same splits, and scores them."""

import importlib.util
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tracegen.benchmark import plan
from tracegen.benchmark.baselines import BASELINES, Predictor, Trainer
from tracegen.benchmark.measures import Guess, tallies
from tracegen.benchmark.outside import count_seen, read_predictions
from tracegen.benchmark.slices import Runs, Scores, Tested, summarise, trained_classes
from tracegen.corpus.failures import left_out_files
from tracegen.corpus.index import Entry, common_source, richest_common_set
from tracegen.corpus.splits import Split
from tracegen.networks.architectures.registry import config_of
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.resources import usable_cores
from tracegen.traces.steps import Steps
from tracegen.traces.versions import FORMAT_VERSION
from tracegen.training.examples import Examples, load_examples
from tracegen.training.fitting import fit_in_memory
from tracegen.training.settings import TrainSettings

OURS, OUTSIDE = "tracegen", "predictions"
MODELS = (*BASELINES, OURS)
HALF = "half of the channels"


@dataclass(frozen=True)
class BenchmarkSettings:
    """Which models to compare, and on how many splits and seeds."""

    models: tuple[str, ...] = MODELS
    seeds: int = 3
    """How often our model is trained on each split."""
    folds: int | None = None
    """The number of cross-validation folds. 1 uses the corpus's own split, and None chooses by the corpus's size."""
    leave_out: bool = True
    """Whether to also test on each family of workloads after training without it."""

    def __post_init__(self) -> None:
        for name in set(self.models) - set(MODELS):
            raise InputError(
                f"{name!r} in models= is not a model that the benchmark knows; choose from {', '.join(MODELS)}"
            )
        if self.seeds < 1:
            raise InputError(f"seeds={self.seeds} is not positive; give 1 or more")

    def folds_for(self, predictions: Path | None) -> int | None:
        """Return `folds`, or 1 if it is unset and there are outside `predictions`, which are of the corpus's split."""
        return self.folds or (1 if predictions else None)


@dataclass
class _Outcome:
    """One model and seed, over all splits."""

    guesses: list[Guess]
    with_half: list[Guess]
    training_s: float = 0
    predicting_s: float = 0


def benchmark(
    entries: Sequence[Entry], settings: BenchmarkSettings, training: TrainSettings, predictions: Path | None
) -> dict[str, Any]:
    """Train and score the models of `settings` on a corpus's traces, and return the content of `benchmark.json`.

    `training` configures our model, and chooses the channels and steps that all models read. `predictions` is a CSV
    file with another model's predictions, which are scored beside the rest.
    """
    training.require_one_process("the benchmark")
    source, root = common_source(entries), entries[0].location.root
    named_slices = plan.slices(root, entries)
    if not settings.models:  # someone else's predictions are scored on every test trace
        training = replace(training, channels=richest_common_set(entries))
    corpus = load_examples(entries, training)
    splits, method = plan.choose_splits(root, entries, settings.folds_for(predictions), corpus.entries, training.steps)
    test = corpus.only([entry for split in splits for entry in split.parts["test"]])
    outside = {OUTSIDE: [_Outcome(read_predictions(predictions, test), [])]} if predictions else {}
    trainers = _trainers(settings.models, refit=len(splits) > 1)
    if not trainers and not outside:
        raise InputError("there is no model to score; name some with models=[...], or give predictions=FILE")

    outcomes = _contest(trainers, corpus, splits, training, settings.seeds)
    paths = [entry.path for entry in test.entries]
    trained = [trained_classes(corpus.only(split.parts["train"] + split.parts["val"])) for split in splits]
    anywhere = {truth: np.sum([classes[truth] for classes in trained], 0) > 0 for truth in trained[0]}
    if seen := count_seen(predictions, test) if predictions else 0:
        method += f". The model of the predictions saw the groups of {seen} test traces, so this leaks"
    leaks = bool(seen) or any(split.leaked() for split in splits)
    tested = Tested(_tallied(test, outcomes | outside, "guesses"), np.array(test.groups), anywhere, leaks)
    scores = {"all": tested.pooled()}
    if len(splits) > 1:
        folds = {}
        for k, split in enumerate(splits):
            chosen = np.isin(paths, [entry.path for entry in split.parts["test"]])
            folds[_fold_name(k, split)] = chosen, replace(tested, trained=trained[k]).pooled(chosen)
        scores["mean of folds"] = tested.mean_of(list(folds.values()))
        scores |= {name: fold for name, (_, fold) in folds.items()}
    for name, members in named_slices.items():
        if (chosen := np.array([path in members for path in paths])).any():
            scores[name] = tested.pooled(chosen)
    if any(trace.by_name.any() for trace in test.traces):
        scores |= _by_origin(tested, test, outcomes | outside)
    if trainers:
        scores[HALF] = replace(tested, models=_tallied(test, outcomes, "with_half")).pooled()
    families = plan.without_each_source(corpus.entries, training.steps) if settings.leave_out and trainers else {}
    for name, split in families.items():
        notice(f"Training again without the {name} workloads, to test on them.")
        unseen = corpus.only(split.parts["test"])
        again = _tallied(unseen, _contest(trainers, corpus, [split], training, 1), "guesses")
        classes = trained_classes(corpus.only(split.parts["train"] + split.parts["val"]))
        scores[f"without {name}"] = Tested(again, np.array(unseen.groups), classes).pooled()
    return {
        "format_version": FORMAT_VERSION,
        "data": {
            "source": source,
            "root": root.resolve().name,
            "n_traces": len(corpus.entries),
            "method": method,
            "folds": len(splits),
            "n_without_channels": len(entries) - len(corpus.entries),
            "left_out": left_out_files(root),
        },
        "model": {
            "steps": training.steps,
            "channels": corpus.channel_set,
            "without": list(corpus.without),
            "seeds": settings.seeds,
            "architecture": config_of(training.model),
        },
        "slices": {name: summarise(of_slice, OURS) for name, of_slice in scores.items()},
        "cores": usable_cores(),
        "speed": {
            model: {
                "training_s": float(np.mean([outcome.training_s for outcome in per_seed])) / len(splits),
                "traces_per_s": len(paths) / float(np.mean([outcome.predicting_s for outcome in per_seed])),
            }
            for model, per_seed in outcomes.items()
        },
        "test_parts": [[entry.path for entry in split.parts["test"]] for split in splits],
    }


def _trainers(models: Sequence[str], refit: bool) -> dict[str, Trainer]:
    def ours(train: Examples, val: Examples, settings: TrainSettings) -> Predictor:
        model = fit_in_memory(train + val, None, settings) if refit else fit_in_memory(train, val, settings)
        return lambda traces: [
            Guess(int(p.trace.l1), int(p.trace.l2), p.steps.l1, p.steps.l2) for p in model.predict(traces)
        ]

    trainers = {name: trainer for name, trainer in (BASELINES | {OURS: ours}).items() if name in models}
    if "minirocket" in trainers and not importlib.util.find_spec("aeon"):
        notice("MiniRocket is left out, since aeon is not installed; `pip install aeon` adds it.")
        del trainers["minirocket"]
    return trainers


def _contest(
    trainers: Mapping[str, Trainer], corpus: Examples, splits: Sequence[Split], training: TrainSettings, seeds: int
) -> dict[str, list[_Outcome]]:
    outcomes = {name: [_Outcome([], []) for _ in range(seeds if name == OURS else 1)] for name in trainers}
    rng = np.random.default_rng(0)
    for number, split in enumerate(splits, 1):
        train, val, test = (corpus.only(part) for part in split.parts.values())
        blind = [trace.labelled_only(False) for trace in test.traces]
        halved = [_halved(trace, rng) for trace in blind]
        for name, trainer in trainers.items():
            for seed, outcome in enumerate(outcomes[name], training.seed):
                notice(f"Split {number}/{len(splits)}: training {name} with seed {seed}.")
                seeded, started = replace(training, seed=seed), time.perf_counter()
                predict = trainer(train, val, seeded)
                outcome.training_s += time.perf_counter() - started
                outcome.with_half += predict(halved)  # first, so that the timed call is warm
                started = time.perf_counter()
                outcome.guesses += predict(blind)
                outcome.predicting_s += time.perf_counter() - started
    return outcomes


def _halved(trace: Steps, rng: np.random.Generator) -> Steps:
    lost = rng.permutation(len(trace.values)) % 2 == 1
    return replace(trace, values=np.where(lost[:, None], np.float32("nan"), trace.values))


def _tallied(test: Examples, outcomes: Mapping[str, Sequence[_Outcome]], which: str) -> dict[str, Runs]:
    return {name: [dict(tallies(test, getattr(one, which))) for one in per_seed] for name, per_seed in outcomes.items()}


def _by_origin(tested: Tested, test: Examples, outcomes: Mapping[str, Sequence[_Outcome]]) -> dict[str, Scores]:
    """The measures per step: once for the steps whose labels come from names, and once for all others."""
    scores = {}
    for name, wanted in (("operator or declared labels", False), ("name labels", True)):
        masked = replace(test, traces=[trace.labelled_only(trace.by_name == wanted) for trace in test.traces])
        if (chosen := np.array([(trace.l1 >= 0).any() for trace in masked.traces])).any():
            runs = {
                model: [{key: tally for key, tally in run.items() if key.startswith("step.")} for run in seeds]
                for model, seeds in _tallied(masked, outcomes, "guesses").items()
            }
            scores[name] = replace(tested, models=runs).pooled(chosen)
    return scores


def _fold_name(index: int, split: Split) -> str:
    test = split.parts["test"]
    alone = len({entry.group for entry in test}) == 1
    return f"fold {index + 1}" + (f": {test[0].profile}" if alone else "")
