"""The tables of a sweep, which `train --multirun` and `evaluate` print."""

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tracegen.cli.scores import say
from tracegen.evaluation.scoring import UNIT
from tracegen.evaluation.sweeps import VALIDATION, Mean, Run, Sweep
from tracegen.system.console import print_table
from tracegen.system.wording import counted

if TYPE_CHECKING:
    from tracegen.api.composing import Configs, Runner


def run_sweep(configs: "Configs", overrides: Sequence[str], run: "Runner") -> None:
    """Train every job of `train --multirun`, and then print their table."""
    from tracegen.api.multirun import train_sweep  # only now, since `evaluate` needs no Lightning

    train_sweep(configs, overrides, run, _print_trained)


def _print_trained(sweep: Sweep) -> None:
    print()
    print_sweep(sweep)
    if any(run.source for run in sweep.runs):
        print(f"To score every run: {_command(sweep.folder, sweep.runs)}")
    if best := sweep.choice.run:
        print(f"To score the best:  {_command(best.folder, [best])}")


def _command(folder: object, runs: Sequence[Run]) -> str:
    words = ["tracegen", "evaluate", f"ckpt={folder}"]
    words += [f"architecture={run.own_architecture}" for run in runs if run.own_architecture][:1]
    needs_corpus = all(run.validation and run.validation.folds for run in runs)
    return shlex.join(words) + " root=DIR part=all" * needs_corpus


def print_sweep(sweep: Sweep) -> None:
    """Print a row per run, a row per setting if there are several seeds, and which is the best."""
    sources = " and ".join(sorted({run.source for run in sweep.runs if run.source}))
    print(f"Macro-F1 of {counted(len(sweep.runs), 'run')} in {sweep.folder}{f', on {sources} traces' * bool(sources)}:")
    titles = {column: _title(sweep, column) for column in sweep.columns if column.endswith("macro_f1")}
    _print_runs(sweep, titles)
    if any(setting.seeds > 1 for setting in sweep.settings):
        print("\nMean ± standard deviation over seeds:")
        keys = list(sweep.settings[0].settings)
        rows = [
            [
                "*" * (setting is sweep.choice.setting),
                *setting.settings.values(),
                setting.seeds,
                *(_in_words(setting.mean(column)) for column in titles),
            ]
            for setting in sweep.settings
        ]
        print_table(["", *keys, "seeds", *titles.values()], rows, 1 + len(keys))
    print()
    one_seed = len(sweep.settings) > 1 and all(setting.seeds == 1 for setting in sweep.settings)
    say(
        "* " * bool(sweep.best) + sweep.choice.reason,
        "Each setting has one seed, so its spread is unknown. A sweep with seed=0,1,2 measures it." * one_seed,
        *sweep.warnings,
    )


def _print_runs(sweep: Sweep, titles: dict[str, str]) -> None:
    """The status and the counts of traces have a column only where they tell the runs apart."""
    has_status = any(run.status != "finished" for run in sweep.runs)
    has_counts = len({run.data["n_traces"] for run in sweep.runs if run.data}) > 1
    rows: list[list[Any]] = []
    for run in sweep.runs:
        names = ["*" * (run is sweep.choice.run), run.folder.name, *run.settings.values(), *[run.status] * has_status]
        rows.append([*names, *map(run.scores.get, titles), *[run.data.get("n_traces")] * has_counts])
    header = ["", "run", *sweep.runs[0].settings, *["status"] * has_status]
    print_table([*header, *titles.values(), *[f"{sweep.part}\ntraces"] * has_counts], rows, len(header))


def _title(sweep: Sweep, column: str) -> str:
    """A score's part, unit and level on a line each, as in `test`, `trace`, `L1`."""
    unit, level = column.split("_")[:2]
    if column not in VALIDATION.values():
        leaks = any(run.data.get("leaks") for run in sweep.runs if column in run.scores)
        return f"{sweep.part}\n{unit}\n{level.upper()}" + "\n(leaks)" * leaks
    units = {UNIT[run.validation.steps] for run in sweep.runs if run.validation}
    leaks = any(run.leaks for run in sweep.runs)
    return f"val\n{units.pop() if len(units) == 1 else 'step'}\n{level.upper()}" + "\n(leaks)" * leaks


def _in_words(mean: Mean) -> str | None:
    if mean.value is None:
        return None
    return f"{mean.value:.3f} ±{'n/a' if mean.spread is None else format(mean.spread, '.3f')}"
