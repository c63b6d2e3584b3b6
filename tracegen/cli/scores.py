"""What the commands around models print alike."""

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tracegen.evaluation.basis import Basis, estimate_in
from tracegen.system.wording import counted

if TYPE_CHECKING:
    from tracegen.networks.meta import ModelMeta

_WIDTH = 100
COUNTS = ("traces", "groups", "classes")
SCORES = {"accuracy": "accuracy", "macro_f1": "macro-F1"}


def cells(scores: Mapping[str, Any]) -> list[Any]:
    """The cells under `COUNTS` and `SCORES`."""
    return [*counts(scores), *(estimate_in(scores, key) for key in SCORES)]


def say(*sentences: str | None) -> None:
    """Print each sentence that is not empty, in wrapped lines."""
    for sentence in filter(None, sentences):
        print(textwrap.fill(sentence, _WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False))


def counts(basis: Basis) -> list[int | str]:
    """The cells under `COUNTS`. With two untested classes, the last reads `4 of 6`."""
    tested, untested = len(basis["classes"]), len(basis["untested"])
    return [basis["n_traces"], basis["n_groups"], f"{tested} of {tested + untested}" if untested else tested]


def print_model(meta: "ModelMeta") -> None:
    """Print a model's architecture, the channels that it leaves out, and whether it was fine-tuned."""
    from tracegen.networks.architectures.registry import described

    print(f"Architecture: {described(meta.architecture)}")
    if meta.without:
        say(f"It leaves out {len(meta.without)} of its {len(meta.channels)} channels: {'; '.join(meta.without)}.")
    if meta.ancestors:
        seen = len({trace for ancestor in meta.ancestors for trace in ancestor.trained_on.traces})
        kept = " No epoch was better, so it has that model's weights." * (not meta.epoch)
        say(f"It was fine-tuned from a model that was trained on {counted(seen, 'trace')}.{kept}")
