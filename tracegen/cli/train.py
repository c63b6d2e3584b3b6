"""usage: tracegen train [experiment=NAME] [root=DIR] [out=DIR] [resume=true] [trainer.max_epochs=N]

Trains a model, splitting the corpus first if it has no split.
Experiments: l2_classifier, l1_classifier, launch_classifier.
"""

from pathlib import Path

from tracegen.cli.arguments import Invocation, typed
from tracegen.cli.corpora import training_split
from tracegen.cli.places import new_run, newest
from tracegen.errors import InputError

SWEEPS = True


def run(call: Invocation) -> None:
    from tracegen.classify.checkpoint import BEST, LAST, read_checkpoint
    from tracegen.classify.settings import TrainSettings
    from tracegen.classify.training import train

    settings: TrainSettings = typed(call.settings, TrainSettings, "")
    resume: bool = call.get("resume", bool)
    out, root = call.path("out"), call.path("root")
    if out and call.job is not None:
        out /= str(call.job)
    if resume and not out:
        if not (last := newest(LAST)):
            raise InputError(f"there is no runs/*/{LAST} to resume; name the run with out=DIR")
        out = last.parent
    if resume and out and not root and (out / LAST).exists():
        root = Path(read_checkpoint(out / LAST)[0].corpus)
    split = training_split(call, root)
    out = out or new_run()
    meta = read_checkpoint(train(split, out, settings, resume=resume))[0]
    print(
        f"Epoch {meta.epoch} is the best, with a validation macro-F1 per step of "
        f"{meta.validation['l1_macro_f1']:.3f} (L1) and {meta.validation['l2_macro_f1']:.3f} (L2) "
        f"on {meta.source} traces.\nModel: {out / BEST}"
    )
