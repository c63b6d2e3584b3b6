"""Rules for operators whose L2 class depends on their arguments, or on the operators that they call.

A rule takes a call and the calls inside it, and returns a class name: an L1 class if the profile lacks what would
settle the L2 class. Any parameter before `call` is bound in the table in `aten.py`.
"""

from collections.abc import Callable, Sequence
from math import prod

from tracegen.labels.call import Call, Shape

Inner = Sequence[Call]
Rule = str | Callable[[Call, Inner], str]

_DTYPE_CODES = {
    "unsigned char": 0, "signed char": 1, "short int": 2, "int": 3, "long int": 4,
    "c10::Half": 5, "float": 6, "double": 7, "bool": 11, "c10::BFloat16": 15,
}  # fmt: skip
_PRODUCTS = {
    "aten::mm": "matmul_gemm", "aten::addmm": "matmul_gemm", "aten::mv": "matmul_matvec",
    "aten::bmm": "matmul_bmm", "aten::baddbmm": "matmul_bmm",
}  # fmt: skip
_TRANSPOSED = {3: "conv_convtranspose1d", 4: "conv_convtranspose2d", 5: "conv_convtranspose3d"}
_STANDARD = {3: "conv_conv1d_standard", 4: "conv_conv2d_standard", 5: "conv_conv3d_standard"}
_FORWARD = ("aten::cudnn_convolution", "aten::miopen_convolution", "aten::_conv_depthwise2d")


def _inside(inner: Inner, *names: str) -> Call | None:
    return next((call for call in inner if call.name in names), None)


def _product(left: Shape, right: Shape) -> str:
    if len(right) > 2:
        return "matmul_bmm" if len(left) > 1 else "matmul_matvec"
    return "matmul_matvec" if prod(left[:-1]) == 1 or prod(right[1:]) == 1 else "matmul_gemm"


def _inner_product(inner: Inner) -> str:
    call = _inside(inner, *_PRODUCTS)
    return _PRODUCTS[call.name] if call else "matmul"


def mm(first: int, call: Call, inner: Inner) -> str:
    """Classify the product of the matrices at the argument positions `first` and `first + 1`."""
    left, right = call.shape(first), call.shape(first + 1)
    return _product(left, right) if left and right else "matmul_gemm"


def matmul(call: Call, inner: Inner) -> str:
    """Tell GEMM, batched and matrix-vector products apart by the operands' shapes, or else by the inner call."""
    left, right = call.shape(0), call.shape(1)
    return _product(left, right) if left and right else _inner_product(inner)


def linear(call: Call, inner: Inner) -> str:
    """Classify `linear` as the product of its input and its transposed weight, or else by the inner call."""
    left, weight = call.shape(0), call.shape(1)
    return _product(left, weight[::-1]) if left and weight else _inner_product(inner)


def _convolution_class(call: Call, transposed: bool) -> str:
    # A backward call has the gradient before the input and the weight.
    first = int("backward" in call.name)
    image, weight = call.shape(first), call.shape(first + 1)
    if not image or not weight or not 0 <= len(weight) - len(image) <= 1:
        return "conv"
    if transposed:
        return _TRANSPOSED.get(len(weight), "conv")
    if len(weight) == 4 and weight[1] == 1 and image[-3] > 1:
        return "conv_conv2d_depthwise"
    if len(weight) == 4 and weight[2:] == (1, 1):
        return "conv_conv2d_pointwise"
    return _STANDARD.get(len(weight), "conv")


def named_convolution(transposed: bool, call: Call, inner: Inner) -> str:
    """Return the class of a convolution operator that is always, or never, transposed."""
    # The backward calls of single back ends order their arguments in several ways.
    return "conv" if "backward" in call.name else _convolution_class(call, transposed)


def convolution(call: Call, inner: Inner) -> str:
    """Return the class of a convolution whose name does not say whether it is transposed.

    The `transposed` argument decides if it was recorded. Otherwise the inner calls and the shapes do.
    """
    if not call.name.startswith(("aten::convolution", "aten::_convolution")):
        return named_convolution(False, call, inner)
    first = int("backward" in call.name)
    flag = call.value(6 + first)
    if flag in ("True", "False"):
        return _convolution_class(call, flag == "True")
    if any("transpose" in other.name and "conv" in other.name for other in inner):
        return _convolution_class(call, transposed=True)
    # A transposed convolution's weight begins with the input's channels.
    image, weight = call.shape(first) or (), call.shape(first + 1) or ()
    if image[1:2] != weight[:1] or any(other.name in _FORWARD for other in inner):
        return _convolution_class(call, transposed=False)
    return "conv"


def _operands(call: Call) -> tuple[Shape, Shape] | None:
    """The shapes of a binary operator's operands, smaller first."""
    left, right = call.shape(0), call.shape(1)
    if left is None or right is None:
        return None
    return (left, right) if (prod(left), len(left)) < (prod(right), len(right)) else (right, left)


def _is_broadcast_vector(small: Shape, large: Shape) -> bool:
    return sum(size > 1 for size in small) == 1 and prod(small) < prod(large)


def add(call: Call, inner: Inner) -> str:
    """Return `bias_add` if one operand is a vector that is broadcast over the other, and `add` otherwise."""
    if "_foreach_" in call.name:
        return "elementwise_add"
    operands = _operands(call)
    if operands is None:
        return "elementwise"
    return "elementwise_bias_add" if _is_broadcast_vector(*operands) else "elementwise_add"


def mul(call: Call, inner: Inner) -> str:
    """Tell multiplication by a scalar, by a broadcast vector (`scaling`) and by any other tensor apart."""
    if call.kind(1) in ("Scalar", "ScalarList"):
        return "elementwise_scalar_multiplication"
    if call.kind(1) == "TensorList":
        return "elementwise_mul"
    operands = _operands(call)
    if operands is None:
        return "elementwise"
    small, large = operands
    if not small or prod(small) == 1 < prod(large):
        return "elementwise_scalar_multiplication"
    return "elementwise_scaling" if _is_broadcast_vector(small, large) else "elementwise_mul"


def extreme(reduction: str, call: Call, inner: Inner) -> str:
    """`max` and `min` are elementwise between two tensors, and otherwise of the class `reduction`."""
    if _inside(inner, "aten::maximum", "aten::minimum") or (call.dtype(1) and len(call.types) == 2):
        return "elementwise"
    return reduction if call.types else "reduction"


def avg_pool(rank: int, call: Call, inner: Inner) -> str:
    """Average pooling over `rank` axes is global if an unpadded window covers the input."""
    first = int("backward" in call.name)
    sizes, window = call.shape(first), call.integers(first + 1)
    whole = sizes and window and sizes[-rank:] in (window, window * rank)
    padded = any(call.integers(first + 3) or ())
    return "pooling_global_avg_pool" if whole and not padded else "pooling_avg_pool"


def adaptive_avg_pool(rank: int, call: Call, inner: Inner) -> str:
    """Adaptive average pooling over `rank` axes is global if it has one output per channel."""
    output = call.shape(0) if "backward" in call.name else call.integers(1)
    if output:
        return "pooling_global_avg_pool" if prod(output[-rank:]) == 1 else "pooling_avg_pool"
    # PyTorch turns a pool with one output into a mean, and runs its own kernel for any other.
    if _inside(inner, "aten::mean"):
        return "pooling_global_avg_pool"
    pools = _inside(inner, "aten::_adaptive_avg_pool2d", "aten::_adaptive_avg_pool3d")
    return "pooling_avg_pool" if pools else "pooling"


def norm(call: Call, inner: Inner) -> str:
    """Return `l1norm` for order 1. Order 2 is `l2norm` over one axis, and `frobeniusnorm` over several."""
    call = _inside(inner, "aten::linalg_vector_norm") or call
    order, sizes, over = call.number(1), call.shape(0), call.integers(2)
    if order is None:
        return "normalization"
    if order != 2:
        return "normalization_l1norm" if order == 1 else "reduction"
    rank = len(over or sizes or ())
    return "normalization_frobeniusnorm" if rank > 1 else "normalization_l2norm"


def elu(call: Call, inner: Inner) -> str:
    """Tell SELU from ELU by the scale, since PyTorch reports SELU's backward pass as `elu_backward`."""
    scale = call.number(2)
    return "activation_selu" if scale is not None and 1.0506 < scale < 1.0508 else "activation_elu"


def threshold(call: Call, inner: Inner) -> str:
    """Return ReLU if threshold and value are 0. PyTorch reports ReLU's backward pass as `threshold_backward`."""
    if "backward" in call.name:
        return "activation_other" if call.number(2) else "activation_relu"
    settings = (call.number(1), call.number(2))
    if None in settings:
        return "activation"
    return "activation_other" if any(settings) else "activation_relu"


def _cast_or_copy(same: bool) -> str:
    return "memory_movement_copy" if same else "elementwise_cast"


def copy(call: Call, inner: Inner) -> str:
    """Return a cast if the two tensors of `copy_` differ in dtype, and a plain copy if they agree."""
    target, original = call.dtype(0), call.dtype(1)
    return _cast_or_copy(target == original) if target and original else "memory_movement"


def convert(call: Call, inner: Inner) -> str:
    """Tell a cast from a copy for `to` and its relatives, which give the new dtype as a tensor or as a number."""
    for pair in (_inside(inner, "aten::copy_"), call):
        if pair and pair.dtype(0) and pair.dtype(1):
            return copy(pair, ())
    old = _DTYPE_CODES.get(call.dtype(0) or "")
    takes_device_first = call.name == "aten::to" and len(call.values) == 6
    new = call.value(2 if takes_device_first else 1)
    if old is None or not call.values:
        return "elementwise"
    return _cast_or_copy(new in (None, str(old)))
