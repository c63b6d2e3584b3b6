"""Fine-tuning on a few programs of a repository, beside training from scratch and beside the parent as it is.

    python benchmarks/fine_tuning.py runs/fine_tuning [data.source=DIR]

It takes every repository with at least seven programs and 100 labelled launches. The shipped model never saw the
Nsight Compute files, so it is their parent, and each file counts as a program. It has seen every timeline, so those
repositories get a parent of their own: the shipped recipe, trained without their programs, and kept in that folder.

The repository's programs are put in the order of the default split rule. The first four are there to learn from, and
the others are the test part. Each seed takes another of the four as the validation part. The learning rate is chosen
by those validation scores, and only its models are tested. To save time, the epochs have half the usual length.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tracegen.api.composing import invocation_from
from tracegen.api.training_data import training_corpus, training_settings
from tracegen.corpus.assign import SplitRule
from tracegen.corpus.layout import profile_window
from tracegen.evaluation.items import Items
from tracegen.networks.checkpoint import write_model
from tracegen.networks.model import Model
from tracegen.public.manifest import public_files
from tracegen.system.resources import bundled
from tracegen.training.examples import Examples, load_examples
from tracegen.training.fitting import fit_in_memory
from tracegen.training.settings import TrainSettings

LEAST_PROGRAMS, LEAST_LAUNCHES, TO_LEARN_FROM, SEEDS = 7, 100, 4, 2
RATES = (0.00025, 0.001, 0.004)
REPOSITORY = {file.name: file.repo for file in public_files()}


def of_groups(examples: Examples, groups: Sequence[str]) -> Examples:
    """The traces of these groups."""
    return examples.only([entry for entry in examples.entries if entry.group in groups])


def held_out(corpus: Examples) -> Iterator[tuple[str, Examples]]:
    """The name and the traces of each repository that has enough programs."""
    for repository in sorted(set(REPOSITORY.values())):
        own = corpus.only([e for e in corpus.entries if REPOSITORY[profile_window(e.path).name] == repository])
        if len(set(own.groups)) >= LEAST_PROGRAMS and sum((t.l1 >= 0).sum() for t in own.traces) >= LEAST_LAUNCHES:
            yield repository.partition("/")[2], own


def parent_without(corpus: Examples, groups: Sequence[str], settings: TrainSettings, path: Path) -> Model:
    """The model at `path`, which is trained on the other groups if it is missing."""
    if not path.exists():
        model = fit_in_memory(of_groups(corpus, list(set(corpus.groups) - set(groups))), None, settings)
        write_model(path, model.meta, model.network)
    return Model.load(path)


def scores(model: Model, test: Examples) -> dict[str, float]:
    """Macro-F1 and accuracy per launch."""
    predictions, found = model.predict(test.traces), {}
    for level in ("l1", "l2"):
        confusion = Items.of(f"step.{level}", test.traces, predictions, test.groups).confusion()
        found |= {f"{level} macro-F1": confusion.macro_f1, f"{level} accuracy": confusion.accuracy}
    return found


def main(out: Path, overrides: Sequence[str]) -> None:
    """Train the parents that `out` lacks and all other models, and print the tables."""
    call = invocation_from("train", {}, ["experiment=launch_classifier", "data=public", *overrides], None, {})
    settings = training_settings(call)
    corpus = load_examples(training_corpus(call, None, None), settings)
    call = invocation_from("train", {}, ["data=public_counters", *overrides], None, {})
    files = load_examples(training_corpus(call, None, None), settings)
    files = replace(files, entries=[replace(entry, group=entry.profile) for entry in files.entries])
    out.mkdir(parents=True, exist_ok=True)
    cases = [(name, own, Model.load(bundled("models") / "launch.ckpt")) for name, own in held_out(files)]
    for name, own in held_out(corpus):
        cases.append((name, own, parent_without(corpus, own.groups, settings, out / f"{name}.ckpt")))
    tests, models, validation = {}, [], []
    for name, own, parent in cases:
        programs = sorted(set(own.groups), key=SplitRule().rank)
        few, others = programs[:TO_LEARN_FROM], programs[TO_LEARN_FROM:]
        tests[name] = of_groups(own, others)
        for what, groups in (("learns from", few), ("is tested on", others)):
            profiles = {entry.profile for entry in of_groups(own, groups).entries}
            print(f"{name} {what} {len(profiles)} profiles of {', '.join(groups)}.", flush=True)
        models.append((name, "parent", None, parent))
        for seed, program in enumerate(few[:SEEDS]):
            short = replace(settings, seed=seed, fit=replace(settings.fit, min_crops=settings.fit.min_crops // 2))
            parts = of_groups(own, [group for group in few if group != program]), of_groups(own, [program])
            models.append((name, "from scratch", None, fit_in_memory(*parts, short)))
            for rate in RATES:
                fit = replace(short.fit, learning_rate=rate)
                model = fit_in_memory(*parts, replace(short, fit=fit, parent=parent))
                models.append((name, "fine-tuned", rate, model))
                validation.append({"repository": name, "rate": rate, "score": model.meta.validation["score"]})
                print(f"  Seed {seed}, rate {rate}: epoch {model.meta.epoch} validates best.", flush=True)
    by_rate = pd.DataFrame(validation).pivot_table("score", "rate", "repository")
    chosen = by_rate.mean(axis=1).idxmax()
    print(f"\nMean validation score, which chooses the rate {chosen}:\n{by_rate.round(3)}\n")
    rows = [
        {"repository": name, "model": kind, **scores(model, tests[name])}
        for name, kind, rate, model in models
        if rate in (None, chosen)
    ]
    table = pd.DataFrame(rows).groupby(["repository", "model"], sort=False).agg(["mean", "min", "max"])
    print(table.round(3).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
