"""Memory-bound operators that combine elements: reductions, softmax, normalisation, pooling and resizing."""

from functools import partial

from tracegen.costs import pointwise
from tracegen.costs.pointwise import streaming
from tracegen.costs.tensors import Cost, Formula, Tensor, flags, known, optional, per_axis, require, tensor, tensors
from tracegen.labels.call import Call, by_name


def _reduction(results: list[str], call: Call, *, dim: int = 1) -> Cost:
    """A reduction with results of these types, where "" is the input's.

    The overloads that reduce everything have no argument after `dim`'s position, and one result.
    """
    x, whole = tensor(call, 0), len(call.dims) <= dim + 1
    if optional(call, dim):  # `max(a, b)` is no reduction
        return pointwise.FORMULAS["maximum"](call)
    require(whole or (call.values and (call.value(dim) or not call.kind(dim))))
    axes = () if whole else call.integers(dim) or ()
    rank = max(len(x.shape), 1)
    require(all(-rank <= axis < rank for axis in axes))
    kept = tuple(size for i, size in enumerate(x.shape) if axes and i not in axes and i - rank not in axes)
    usual = "int64" if "float" not in x.dtype and call.name in ("aten::sum", "aten::prod") else x.dtype
    return streaming(x.numel, x.dtype, x, *(Tensor(kept, name or usual) for name in results[: 1 if whole else 2]))


def _passes(counts: list[int], call: Call, *, mask: tuple[int, int] | None = None) -> Cost:
    """An operator that reads or writes each argument's size as often as `counts` says.

    `mask` is the position and the length of a backward operator's output mask. If that leaves out the input's
    gradient, the first argument's size is not written.
    """
    x = tensor(call, 0)
    moved = [t for i, count in enumerate(counts) for t in tensors(call, [i]) * count]
    unwritten = mask is not None and not flags(call, *mask)[0]
    return streaming(x.numel, x.dtype, *moved[unwritten:])


def _softmax(call: Call) -> Cost:
    x = tensor(call, 0)
    widened = x.dtype == "float16" and flags(call, 2)[0]
    return streaming(x.numel, x.dtype, x, Tensor(x.shape, "float32") if widened else x)


def _scan(call: Call) -> Cost:
    x = tensor(call, 0)
    require("float" in x.dtype and not call.kind(2))  # else the result has another type
    return streaming(x.numel, x.dtype, x, x)


def _pooled(x: Tensor, sides: list[int], indices: bool) -> Cost:
    require(len(x.shape) > len(sides) and min(sides) > 0)
    out = x.sized(*x.shape[: -len(sides)], *sides)
    return streaming(x.numel, x.dtype, x, out, *[Tensor(out.shape, "int64")] * indices)


def _pool(axes: int, call: Call, *, maximum: bool) -> Cost:
    x, window, padding = tensor(call, 0), per_axis(call, 1, axes), per_axis(call, 3, axes)
    stride = per_axis(call, 2, axes) if known(call.integers(2)) else window
    dilation, ceil = per_axis(call, 4, axes) if maximum else (1,) * axes, flags(call, 4 + maximum)[0]
    require(len(x.shape) > axes and min(stride) > 0)
    sides = []
    for side, w, s, p, d in zip(x.shape[-axes:], window, stride, padding, dilation, strict=True):
        out = (side + 2 * p - d * (w - 1) - 1 + ceil * (s - 1)) // s + 1
        sides.append(out - (ceil and (out - 1) * s >= side + p))  # no window starts in the padding
    return _pooled(x, sides, maximum)


def _adaptive_pool(axes: int, call: Call, *, maximum: bool) -> Cost:
    return _pooled(tensor(call, 0), list(per_axis(call, 1, axes)), maximum)


def _upsample(axes: int, taps: int, call: Call) -> Cost:
    """A resize in which each output reads `taps` inputs along each axis."""
    x, sides = tensor(call, 0), per_axis(call, 1, axes)
    require(len(x.shape) == axes + 2 and min(sides) > 0)
    out = x.sized(*x.shape[:2], *sides)
    read = x.sized(*x.shape[:2], *(min(a, taps * b) for a, b in zip(x.shape[2:], sides, strict=True)))
    return streaming(out.numel * (taps > 1), x.dtype, read, out)


FORMULAS: dict[str, Formula] = by_name({
    "sum nansum mean prod amax amin var std": partial(_reduction, [""]),
    "max min": partial(_reduction, ["", "int64"]),
    "argmax argmin": partial(_reduction, ["int64"]),
    "any all": partial(_reduction, ["bool"]),
    "linalg_vector_norm": partial(_reduction, [""], dim=2),
    "cumsum cumprod": _scan,
    "_softmax _log_softmax": _softmax,
    "_softmax_backward_data _log_softmax_backward_data": partial(_passes, [2, 1]),
    "native_layer_norm _fused_rms_norm": partial(_passes, [2, 0, 1, 1]),
    "native_group_norm": partial(_passes, [2, 1, 1]),
    "native_batch_norm cudnn_batch_norm miopen_batch_norm _native_batch_norm_legit "
    "_native_batch_norm_legit_no_training": partial(_passes, [2, 1, 1, 1, 1]),
    "native_layer_norm_backward": partial(_passes, [2, 1, 0, 1, 1, 1], mask=(7, 3)),
    "_fused_rms_norm_backward": partial(_passes, [2, 1, 0, 1, 1], mask=(5, 2)),
    "native_group_norm_backward": partial(_passes, [2, 1, 1, 1, 1], mask=(9, 3)),
    "native_batch_norm_backward": partial(_passes, [2, 1, 1], mask=(9, 3)),
    "cudnn_batch_norm_backward miopen_batch_norm_backward": partial(_passes, [2, 1, 1]),
    "_C::rms_norm sgl_kernel::rmsnorm aiter::rmsnorm": partial(_passes, [1, 1, 1]),
    "_C::fused_add_rms_norm sgl_kernel::fused_add_rmsnorm": partial(_passes, [2, 2, 1]),
    "_C::silu_and_mul _C::gelu_and_mul sgl_kernel::silu_and_mul sgl_kernel::gelu_and_mul": partial(_passes, [1, 1]),
    **{f"max_pool{n}d_with_indices": partial(_pool, n, maximum=True) for n in (2, 3)},
    **{f"avg_pool{n}d": partial(_pool, n, maximum=False) for n in (2, 3)},
    **{f"adaptive_max_pool{n}d": partial(_adaptive_pool, n, maximum=True) for n in (2, 3)},
    **{f"_adaptive_avg_pool{n}d": partial(_adaptive_pool, n, maximum=False) for n in (2, 3)},
    **{f"upsample_nearest{n}d": partial(_upsample, n, 1) for n in (1, 2, 3)},
    **{f"upsample_{prefix}linear{n}d": partial(_upsample, n, 2) for n, prefix in enumerate(("", "bi", "tri"), 1)},
    "upsample_bicubic2d": partial(_upsample, 2, 4),
    # A pooling's second argument has the size of the gradient that is written; its values are not read.
    "max_pool2d_with_indices_backward max_pool3d_with_indices_backward": partial(_passes, [1, 1, 0, 0, 0, 0, 0, 1]),
    "adaptive_max_pool2d_backward adaptive_max_pool3d_backward": partial(_passes, [1, 1, 1]),
    "avg_pool2d_backward avg_pool3d_backward": partial(_passes, [1, 1]),
    "_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward": partial(_passes, [1, 1]),
})  # fmt: skip
