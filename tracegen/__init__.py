"""Which operation is this GPU running? Labelled GPU traces, and a classifier for them. See docs/python.md.

Each name is imported when it is first used, so `import tracegen` is quick and loads no PyTorch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracegen.api.corpora import Corpus, open_corpus
    from tracegen.api.models import evaluate, load_model
    from tracegen.api.predict import Result, Results, predict
    from tracegen.api.train import train
    from tracegen.corpus.dataset import TraceDataset
    from tracegen.evaluation.scoring import Evaluation
    from tracegen.evaluation.sweeps import Sweep
    from tracegen.labels.taxonomy import L1, L2
    from tracegen.networks.architectures.protocol import Windowed
    from tracegen.networks.model import Model
    from tracegen.readers.profile import read_profile
    from tracegen.system.errors import InputError
    from tracegen.traces.recording import Recording
    from tracegen.workloads.base import Program, Workload

__version__ = "0.1.0"

__all__ = [
    "L1", "L2", "Corpus", "Evaluation", "InputError", "Model", "Program", "Recording", "Result", "Results",
    "Sweep", "TraceDataset", "Windowed", "Workload", "evaluate", "load_model", "open_corpus", "predict", "read_profile",
    "train",
]  # fmt: skip

_MODULES = {
    "api.corpora": ("Corpus", "open_corpus"),
    "api.models": ("evaluate", "load_model"),
    "api.train": ("train",),
    "api.predict": ("Result", "Results", "predict"),
    "corpus.dataset": ("TraceDataset",),
    "system.errors": ("InputError",),
    "evaluation.scoring": ("Evaluation",),
    "evaluation.sweeps": ("Sweep",),
    "labels.taxonomy": ("L1", "L2"),
    "networks.architectures.protocol": ("Windowed",),
    "networks.model": ("Model",),
    "readers.profile": ("read_profile",),
    "traces.recording": ("Recording",),
    "workloads.base": ("Program", "Workload"),
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"tracegen.{module}"), name)
        raise AttributeError(f"module 'tracegen' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
