"""`tracegen.predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from tracegen.analysis import predict as analysis
from tracegen.api.inputs import expand, not_a_folder
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.traces.launches import COLUMNS
from tracegen.traces.npz import MAX_ARRAY_BYTES

if TYPE_CHECKING:
    import pandas

    from tracegen.networks.model import Model


class Results(dict[str, analysis.Result]):
    """The results of several files, by path, in the order in which they were given."""

    def __repr__(self) -> str:
        launches = sum(len(result.launches.recording) for result in self.values())
        return f"<Results: {launches:,} launches in {len(self):,} files>"

    def to_frame(self) -> "pandas.DataFrame":
        """A row per launch, as in `launches.csv`, with a further column `file` before `step`. It needs pandas."""
        frames = [result.to_frame().assign(file=path) for path, result in self.items()]
        import pandas

        at = COLUMNS.index("step")
        return pandas.concat(frames, ignore_index=True)[[*COLUMNS[:at], "file", *COLUMNS[at:]]]


class _Options(TypedDict, total=False):
    model: "str | Path | Model | None"
    architecture: str | type | None
    labels: Literal["auto", "model"]
    rules: str | Path | None
    max_bytes: int
    max_array_bytes: int
    step: int | None


@overload
def predict(path: str | Path, **options: Unpack[_Options]) -> analysis.Result: ...  # type: ignore[overload-overlap]
@overload
def predict(path: str | Path | Sequence[str | Path], *more: str | Path, **options: Unpack[_Options]) -> Results: ...
def predict(
    path: str | Path | Sequence[str | Path],
    *more: str | Path,
    model: "str | Path | Model | None" = None,
    architecture: str | type | None = None,
    labels: Literal["auto", "model"] = "auto",
    rules: str | Path | None = None,
    max_bytes: int = 8 << 30,
    max_array_bytes: int = MAX_ARRAY_BYTES,
    step: int | None = None,
) -> analysis.Result | Results:
    """Label each launch of a profile, and say where the GPU's time went. Nothing is written.

    One file gives a `Result`. Several files, a list or a folder give `Results`, and the first bad file among them
    raises `InputError`. `model` is a `Model`, a checkpoint or a run's folder; by default it is the shipped model.
    `architecture` is as in `load_model`. `labels="model"` uses no rules, and `rules` is a YAML file of your own.
    `step` limits each result to the step with that number.
    """
    paths = [user_path(own) for own in [*([path] if isinstance(path, str | Path) else path), *more]]
    if architecture and not model:
        raise InputError("architecture= names the class of your own model; give that model with model=PATH")
    loaded = None
    if model:
        from tracegen.api.models import as_model  # only now, since it imports PyTorch

        loaded = as_model(model, architecture)
    options: dict[str, Any] = {
        "labels": labels,
        "max_bytes": max_bytes,
        "max_array_bytes": max_array_bytes,
        "step": step,
    }

    def label(file: Path) -> analysis.Result:
        return analysis.predict(not_a_folder(file), model=loaded, rules=rules and user_path(rules), **options)

    if isinstance(path, str | Path) and not more and not paths[0].is_dir():
        return label(paths[0])
    return Results({str(file): label(file) for file in expand(paths)})
