"""What `Model.predict` and `Model.embed` take, as traces: data sets, their items and batches, arrays and npz files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import torch
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray
from torch.utils.data import Dataset

from tracegen.corpus.dataset import steps_of
from tracegen.networks.features import DURATION, launch_sizes
from tracegen.networks.meta import ModelMeta
from tracegen.system.errors import InputError
from tracegen.traces.channels import SHAPE_SET, sets_in
from tracegen.traces.labelling import N_CODES
from tracegen.traces.steps import Steps
from tracegen.traces.trace_file import active_bins, read_tensor

Given = Dataset | Steps | NDArray[Any] | torch.Tensor | Mapping[str, Any] | Sequence[Any]

_WHOLE_MIX = 0.99
_ITEM = ("values", "present", "weight")


def traces_of(given: Given, meta: ModelMeta) -> Steps | list[Steps]:
    """The one trace or the several that were given. A data set is read with the model's channels and kind of steps."""
    if isinstance(given, Dataset):
        return steps_of(given, meta.channel_set, meta.steps)
    if _is_item(given):
        if (columns := _columns(given))[0].ndim == 3:
            given = [dict(zip(_ITEM, item, strict=True)) for item in zip(*columns, strict=True)]
    elif isinstance(given, np.ndarray | torch.Tensor) and (given.ndim == 3 or given.dtype == object):
        given = list(given)
    return [_trace(one, meta) for one in given] if isinstance(given, list | tuple) else _trace(given, meta)


def _trace(given: Any, meta: ModelMeta) -> Steps:
    if isinstance(given, NpzFile):
        _require_steps("bins", meta)
        if not given.zip or not given.zip.filename:
            raise InputError('this npz file is closed or not on disk; give an open np.load("tensor_input.npz")')
        given = read_tensor(Path(given.zip.filename)).steps
    if isinstance(given, Steps):
        _require_channels(given.values, meta)
        return given
    values, *of_item = _columns(given) if _is_item(given) else [_numbers(given)]
    _require_channels(values, meta)
    if np.isinf(values).any():
        raise InputError("the array holds infinity; give finite values, and NaN where one is missing")
    if of_item:
        values, weight = np.where(of_item[0], values, np.nan), of_item[1]
        _require_steps("launches" if weight.max() > 1 else "bins", meta)
    else:
        values, weight = _from_array(values, meta)
    return Steps(values, weight, np.full(len(weight), N_CODES - 1))


def _is_item(given: Any) -> TypeGuard[Mapping[str, Any]]:
    return isinstance(given, Mapping) and given.keys() >= set(_ITEM)


def _columns(item: Mapping[str, Any]) -> list[NDArray[np.float32]]:
    """What a model reads of an item or a batch of them."""
    values, present, weight = columns = [_numbers(item[key]) for key in _ITEM]
    if present.shape != values.shape or weight.shape != values.shape[:-2] + values.shape[-1:]:
        shapes = ", ".join(f"`{key}` {list(column.shape)}" for key, column in zip(_ITEM, columns, strict=True))
        raise InputError(f"an item's shapes do not fit each other: {shapes}; take the same steps of all three")
    if not (np.isfinite(weight) & (weight >= 0)).all():
        raise InputError("an item's `weight` is negative or not finite; give 0 for a step in which no kernel runs")
    return columns


def _from_array(values: NDArray[np.float32], meta: ModelMeta) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The values and weights of a bare array. A channel that training lacked is missing, whatever it holds."""
    weight = active_bins(np.nan_to_num(values)).astype(np.float32)
    if not weight.any():
        raise InputError("the array holds only zeros and NaN; give a trace in which a kernel runs")
    if meta.steps == "bins":
        share = _busy_share(values, meta)
        values, weight = values / share, weight * share
    elif shapes := sets_in(meta.channel_set).get(SHAPE_SET):
        weight *= np.fmax(launch_sizes(values[shapes].T)[:, DURATION], 1)
    return np.where(np.greater(meta.training_data.channel_shares, 0)[:, None], values, np.nan), weight


def _busy_share(values: NDArray[np.float32], meta: ModelMeta) -> NDArray[np.float32]:
    """What each bin is to be divided by. `data` in tensor_input.npz is weighted by the busy share of each bin.

    An instruction mix adds up to 1, and so tells that share. A model of KernelSight's traces learnt them undivided.
    """
    mix = [i for i, name in enumerate(meta.channels) if name.startswith("sass_")]
    total = values[mix].sum(0)
    partly = (total > 0) & (total < _WHOLE_MIX)
    if partly.any() and not all(meta.training_data.channel_shares[i] for i in mix):
        raise InputError(
            "the array's instruction mix does not add up to 1, and a model without all of it cannot tell why; "
            'give np.load("tensor_input.npz") itself, or an item of corpus.dataset(PART)'
        )
    return np.where(partly & (sum(meta.scaling.mean[i] for i in mix) > _WHOLE_MIX), total, 1)


def _numbers(given: Any) -> NDArray[np.float32]:
    if isinstance(given, torch.Tensor):
        return given.detach().cpu().float().numpy()
    if not isinstance(given, np.ndarray) or given.dtype.kind not in "fiub":
        raise InputError(
            f"a model cannot read this {type(given).__name__}; give it corpus.dataset(PART), an item of that, "
            "or an array of numbers of the shape [channels, steps]"
        )
    return np.asarray(np.ma.filled(given.astype(np.float32), np.nan))


def _require_channels(values: NDArray[np.float32], meta: ModelMeta) -> None:
    if values.ndim != 2 or len(values) != len(meta.channels) or not values.size:
        raise InputError(
            f"a trace has the shape {list(values.shape)}, and this model reads [{len(meta.channels)}, {meta.steps}]; "
            f"give the `{meta.channel_set}` channels as rows, in the order of model.meta.channels"
        )


def _require_steps(kind: str, meta: ModelMeta) -> None:
    if kind != meta.steps:
        raise InputError(
            f'this trace has {kind}, and the model reads {meta.steps}; use corpus.dataset(PART, steps="{meta.steps}")'
        )
