"""Runs a shipped checkpoint without PyTorch, whose import takes longer than labelling most profiles."""

import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import msgspec
import numpy as np
from numpy.typing import NDArray

from tracegen.networks.batches import collate_arrays, row_probabilities, windows_of
from tracegen.networks.features import network_inputs
from tracegen.networks.meta import ModelMeta, decode_meta
from tracegen.networks.predictions import MANY_BATCHES, Prediction, in_batches, on_threads, predictions_of
from tracegen.system.resources import usable_cores
from tracegen.traces.recording import Ints
from tracegen.traces.steps import Steps

_Floats = NDArray[np.float32]
_STEPS_PER_BATCH = 1024
"""Few enough for a layer's output to stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class NumpyModel:
    """Gives the answers of a `Model` with the dilated architecture, from the same checkpoint."""

    meta: ModelMeta
    weights: dict[str, _Floats]
    """By their names in `Network`."""

    @classmethod
    def load(cls, path: Path) -> "NumpyModel | None":
        """None for another architecture, an older format or a damaged file. `Model.load` reads or explains those."""
        try:
            with ZipFile(path) as archive:
                content = _Unpickler(archive).load()
            meta = decode_meta(path, content["meta"])
        except (BadZipFile, pickle.UnpicklingError, LookupError, TypeError, ValueError, msgspec.MsgspecError):
            return None
        if meta.format_version == 1 or meta.architecture.name != "dilated":  # its weights have other names
            return None
        return cls(meta, content["state_dict"])

    def predict(self, traces: Sequence[Steps]) -> list[Prediction]:
        """The classes of each trace and of its steps. A trace's result does not depend on the others."""
        batches = in_batches(traces, _STEPS_PER_BATCH)
        many = len(batches) >= MANY_BATCHES
        results = on_threads(self._predict, batches, usable_cores()) if many else map(self._predict, batches)
        return [prediction for some in results for prediction in some]

    def _predict(self, traces: Sequence[Steps]) -> list[Prediction]:
        batch = collate_arrays(traces, self.meta)
        return predictions_of(self.meta, traces, batch, row_probabilities(self._logits, batch))

    def _logits(self, values: NDArray[Any], trace: NDArray[Any]) -> NDArray[Any]:
        """[members, rows, 73], as `Network.forward` gives."""
        scaling, settings = self.meta.scaling, self.meta.architecture.settings
        mean, std = np.array([scaling.mean, scaling.std], np.float32)
        inputs = network_inputs(values, self.meta.channel_set, trace if scaling.patterns else None, mean, std)
        x = alone = self._two_layers("encoder.stem", inputs)
        for index, d in enumerate(settings["dilations"]):
            here, around = _normalised(x), np.pad(trace, d, constant_values=-1)[:, None]
            padded = np.pad(here, ((0, 0), (d, d), (0, 0)))
            before, after = (
                padded[:, at] * (around[at] == trace[:, None]) for at in (slice(-2 * d), slice(2 * d, None))
            )
            x = x + self._two_layers(f"encoder.blocks.{index}", np.concatenate([before, here, after], -1))
        if settings["context"]:
            here = _normalised(alone)
            x = x + self._two_layers("encoder.mix", np.concatenate([here, *self._recurrence(here, trace)], -1))
        return self._linear("head", _normalised(x))

    def _linear(self, name: str, x: _Floats) -> _Floats:
        y = x @ self.weights[f"{name}.weight"]
        y += self.weights[f"{name}.bias"]
        return y

    def _two_layers(self, name: str, x: _Floats) -> _Floats:
        hidden = self._linear(f"{name}.0", x)
        return self._linear(f"{name}.2", np.maximum(hidden, 0, out=hidden))

    def _recurrence(self, x: _Floats, trace: Ints) -> tuple[_Floats, _Floats]:
        """The GRU's forward and backward states, each [members, rows, hidden]."""
        settings = self.meta.architecture.settings
        first, length, window = windows_of(trace, settings["context"], settings["stride"])
        gates = np.split(self._linear("encoder.recurrence.from_row", x), 2, -1)
        members, hidden = len(x), gates[0].shape[-1] // 3
        states = np.zeros((length.max() + 1, 2 * members, len(first), hidden), np.float32)
        for step in range(length.max()):
            at = np.minimum(step, length - 1)
            given = np.concatenate([gates[0][:, first + at], gates[1][:, first + length - 1 - at]])
            kept = self._linear("encoder.recurrence.from_state", states[step])
            reset, update = np.split(np.tanh((given[..., :-hidden] + kept[..., :-hidden]) / 2) / 2 + 0.5, 2, -1)
            new = np.tanh(given[..., -hidden:] + reset * kept[..., -hidden:])
            states[step + 1] = new + update * (states[step] - new)
        place = np.arange(len(trace)) - first[window]
        forward, backward = states[place + 1, :members, window], states[length[window] - place, members:, window]
        return forward.swapaxes(0, 1), backward.swapaxes(0, 1)


def _normalised(x: _Floats) -> _Floats:
    centred = x - x.mean(-1, keepdims=True)
    centred /= np.sqrt(np.vecdot(centred, centred)[..., None] / x.shape[-1] + 1e-5)
    return centred


class _Unpickler(pickle.Unpickler):
    """Reads what `torch.save` wrote, if that holds only plain data and float32 tensors. It imports nothing."""

    def __init__(self, archive: ZipFile) -> None:
        self.archive, self.folder = archive, archive.namelist()[0].partition("/")[0]
        self.dtype = {b"little": "<f4", b"big": ">f4"}[archive.read(f"{self.folder}/byteorder")]
        super().__init__(io.BytesIO(archive.read(f"{self.folder}/data.pkl")))

    def find_class(self, module: str, name: str) -> Any:
        known = {"torch._utils._rebuild_tensor_v2": _array, "torch.FloatStorage": None, "collections.OrderedDict": dict}
        return known[f"{module}.{name}"]

    def persistent_load(self, storage: Any) -> NDArray[np.float32]:
        return np.frombuffer(self.archive.read(f"{self.folder}/data/{storage[2]}"), self.dtype)


def _array(storage: NDArray[np.float32], offset: int, shape: Sequence[int], strides: Sequence[int], *_: Any) -> Any:
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, offset * size, [stride * size for stride in strides])
