"""How often the launch model is sure, and sure and wrong, on kernels from repositories that it never saw.

    python benchmarks/familiarity.py runs/familiarity [data.source=DIR]

It trains the shipped model's recipe in five folds of repositories, and keeps the models in that folder for the next
call. Each fold's threshold comes from the other four. Every model also labels the public Nsight Compute files, as they
are, and after a launch of each kernel of a PyTorch profile, as if a program ran them. Names serve only to tell which
kernels are custom, and as their truth.

`before` has no test of familiarity, and `after` has. In `radius held out`, each repository gets the largest radius at
which the others' custom kernels in a program are sure and wrong at most 4% of the time.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from tracegen.api.composing import invocation_from
from tracegen.api.training_data import training_corpus, training_settings
from tracegen.corpus.index import Entry
from tracegen.corpus.layout import profile_window
from tracegen.corpus.splits import cross_validation
from tracegen.evaluation.confusion import Confusion
from tracegen.labels.taxonomy import L1
from tracegen.networks.batches import distinct
from tracegen.networks.calibration import step_curve
from tracegen.networks.checkpoint import write_model
from tracegen.networks.familiarity import Familiarity
from tracegen.networks.features import KERNEL
from tracegen.networks.numpy_model import NumpyModel
from tracegen.public.files import downloaded, local_copies, read_checked
from tracegen.public.manifest import PublicFile, public_files
from tracegen.traces.labelling import labels_by_name
from tracegen.traces.recording import Recording
from tracegen.traces.recording_file import read_recording
from tracegen.traces.steps import Steps, make_steps
from tracegen.training.examples import Examples, load_examples
from tracegen.training.fitting import fit_in_memory

FOLDS, ACCURACY_BEFORE, MOST_WRONG, MOST_KERNELS = 5, 0.88, 0.04, (6, 10, 14, 18, 22, 26)
FILES = {file.name: file for file in public_files()}
LIBRARIES = re.compile(
    r"at::|at_cuda|elementwise_kernel|CatArray|\breduce_kernel<|softmax_warp|multi_tensor_apply|cunn_|indexing_backward"
    r"|^triton_($|_|poi|per|red|tem)|pytorch_flash|flash_fwd|fmha_cutlass|compute_cuda|reduction_prod|cub::|nccl"
    r"|cudnn|cublas|cutlass_\d|cutlass3x|xmma|nvjet|^(volta|ampere|turing|maxwell|sm\d\d)_|^sgemm_\d|sgemm_large|gemv"
    r"|gemmSN|gemmk1|magma|splitK|fft|winograd|convolve|[dw]grad|nchw|nhwc|getr?f|laswp|enable_if<!"
)
"""The kernels of PyTorch, of its compiler and of NVIDIA's libraries. All others are custom."""
IN_A_PROGRAM = "custom, ncu, in a program"


def file_of(entry: Entry) -> PublicFile:
    """The public profile that a trace is a window of."""
    return FILES[profile_window(entry.path).name]


def is_custom(recording: Recording) -> np.ndarray:
    """Whether each launch runs a custom kernel."""
    return np.array([not LIBRARIES.search(name) for name in recording.names])[recording.name_id]


def custom_kernels(source: str | None) -> Iterator[tuple[str, Steps, np.ndarray]]:
    """Each Nsight Compute file's repository and launches, with the class of the custom ones and -1 for the rest."""
    files = [file for file in FILES.values() if file.form.startswith("ncu")]
    for file, path in (local_copies(files, Path(source)) if source else downloaded(files)).paths.items():
        recording = read_checked(file, path)
        named = labels_by_name(recording)[0]
        truth = np.where(named >= 0, named, L1.index(file.label) if file.label else -1)
        yield file.repo, make_steps(recording, "launch", "launches"), np.where(is_custom(recording), truth, -1)


def after_a_program(program: Steps, trace: Steps) -> Steps:
    """The trace, preceded by the first launch of each of the program's kernels."""
    firsts = program[np.sort(np.unique(distinct(program.values[KERNEL].T), return_index=True)[1])]
    return Steps(
        *(np.hstack([getattr(part, key) for part in (firsts, trace)]) for key in ("values", "weight", "codes"))
    )


def variant(model: NumpyModel, most_kernels: int | None) -> NumpyModel:
    """The model with another radius. With None, it finds everything familiar."""
    known = model.meta.familiarity
    known = msgspec.structs.replace(known, most_kernels=most_kernels) if most_kernels else Familiarity((0.0,) * 10)
    return replace(model, meta=msgspec.structs.replace(model.meta, familiarity=known))


def outcomes(models: Sequence[NumpyModel], tests: Sequence[Examples], ncu: Sequence, accuracy: float) -> pd.DataFrame:
    """A row per labelled launch and model, with its kind, repository and truth, the answer, and whether it is sure."""
    predictions, frames = [model.predict(test.traces) for model, test in zip(models, tests, strict=True)], []
    for fold, (model, test) in enumerate(zip(models, tests, strict=True)):
        rest = [k for k in range(FOLDS) if k != fold]
        others = sum((tests[k] for k in rest[1:]), tests[rest[0]])
        curve = step_curve("l1", others.traces, [p for k in rest for p in predictions[k]], others.groups, accuracy)
        parts = []
        for entry, trace, prediction in zip(test.entries, test.traces, predictions[fold], strict=True):
            kind = np.where(is_custom(read_recording(entry.location.recording)), "custom, in profiles", "PyTorch")
            kind = "AMD" if entry.vendor == "AMD" else kind
            parts.append((kind, file_of(entry).repo, trace.l1, prediction.steps, fold))
        nvidia = [trace for entry, trace in zip(test.entries, test.traces, strict=True) if entry.vendor != "AMD"]
        program = max(nvidia, key=lambda trace: distinct(trace.values[KERNEL].T).max())
        seen = {file_of(entry).repo for entry in others.entries}
        for repo, trace, truth in (file for file in ncu if file[0] not in seen):
            alone, among = (p.steps for p in model.predict([trace, after_a_program(program, trace)]))
            parts += [("custom, ncu", repo, truth, alone, -1), (IN_A_PROGRAM, repo, truth, among[-len(trace) :], -1)]
        for kind, repo, truth, answers, k in parts:
            sure = answers.familiar & (curve(answers.l1_confidence) >= curve.threshold)
            columns = {"kind": kind, "repo": repo, "truth": truth, "answer": answers.l1, "sure": sure, "fold": k}
            frames.append(pd.DataFrame(columns | {"wrong": sure & (answers.l1 != truth)})[truth >= 0])
    return pd.concat(frames, ignore_index=True)


def shares(rows: pd.DataFrame) -> pd.Series:
    """The shares that are sure, and sure and wrong, with each launch and with each repository weighing the same."""
    by_launch, by_repo = rows[["sure", "wrong"]].mean(), rows.groupby("repo")[["sure", "wrong"]].mean().mean()
    counts = pd.Series({"answers": len(rows), "repositories": rows.repo.nunique()})
    return pd.concat([counts, by_launch, by_repo.add_suffix(" by repository")])


def radius_held_out(by_radius: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Each repository's outcomes at the radius that the other repositories choose."""
    chosen = []
    for repo in by_radius[0].repo.unique():
        others = [shares(rows[(rows.kind == IN_A_PROGRAM) & (rows.repo != repo)]) for rows in by_radius]
        allowed = [i for i, figures in enumerate(others) if figures.filter(like="wrong").max() <= MOST_WRONG]
        chosen.append((rows := by_radius[max(allowed, default=0)])[rows.repo == repo])
    return pd.concat(chosen)


def main(out: Path, overrides: Sequence[str]) -> None:
    """Train the models that `out` lacks, and print the table."""
    call = invocation_from("train", {}, ["experiment=launch_classifier", "data=public", *overrides], None, {})
    settings = training_settings(call)
    corpus = load_examples(training_corpus(call, None, FOLDS), settings)
    splits = cross_validation([replace(entry, group=file_of(entry).repo) for entry in corpus.entries], FOLDS)
    paths = [out / f"fold{fold}.ckpt" for fold in range(FOLDS)]
    out.mkdir(parents=True, exist_ok=True)
    for split, path in zip(splits, paths, strict=True):
        if not path.exists():
            model = fit_in_memory(corpus.only(split.parts["train"] + split.parts["val"]), None, settings)
            write_model(path, model.meta, model.network)
    models = [NumpyModel.load(path) for path in paths]
    tests = [corpus.only(split.parts["test"]) for split in splits]
    ncu = list(custom_kernels(call.settings["data"]["source"]))
    by_radius = {
        most: outcomes([variant(model, most) for model in models], tests, ncu, settings.fit.sure_accuracy)
        for most in MOST_KERNELS
    }
    results = {
        "before": outcomes([variant(model, None) for model in models], tests, ncu, ACCURACY_BEFORE),
        "after": by_radius[models[0].meta.familiarity.most_kernels],
        "radius held out": radius_held_out(list(by_radius.values())),
    }
    table = {(kind, name): shares(rows) for name, result in results.items() for kind, rows in result.groupby("kind")}
    print(pd.DataFrame(table).T.sort_index(level=0, sort_remaining=False).round(3).to_string())
    folds = results["after"].query("fold >= 0").groupby("fold")
    scores = [Confusion.of(rows.truth.to_numpy(), rows.answer.to_numpy(), len(L1)).macro_f1 for _, rows in folds]
    print(f"Mean L1 macro-F1 of these folds: {np.mean(scores):.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
