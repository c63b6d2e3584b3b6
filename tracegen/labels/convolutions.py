"""Tells the kinds of convolution apart."""

from tracegen.labels.arguments import shape, value
from tracegen.labels.call import Call
from tracegen.labels.evidence import Inner, Rule

_TRANSPOSED = {3: "conv_convtranspose1d", 4: "conv_convtranspose2d", 5: "conv_convtranspose3d"}
_STANDARD = {3: "conv_conv1d_standard", 4: "conv_conv2d_standard", 5: "conv_conv3d_standard"}
_FORWARD = ("aten::cudnn_convolution", "aten::miopen_convolution", "aten::_conv_depthwise2d")


def _kind(call: Call, transposed: bool) -> str:
    # A backward call has the gradient before the input and the weight.
    first = int("backward" in call.name)
    image, weight = shape(call, first), shape(call, first + 1)
    if not image or not weight or not 0 <= len(weight) - len(image) <= 1:
        return "conv"
    if transposed:
        return _TRANSPOSED.get(len(weight), "conv")
    if len(weight) == 4 and weight[1] == 1 and image[-3] > 1:
        return "conv_conv2d_depthwise"
    if len(weight) == 4 and weight[2:] == (1, 1):
        return "conv_conv2d_pointwise"
    return _STANDARD.get(len(weight), "conv")


def named(transposed: bool) -> Rule:
    """Make the rule for a convolution operator that is always, or never, transposed."""

    def rule(call: Call, inner: Inner) -> str:
        # The backward calls of single back ends order their arguments in several ways.
        return "conv" if "backward" in call.name else _kind(call, transposed)

    return rule


def general(call: Call, inner: Inner) -> str:
    """Return the class of a convolution whose name does not say whether it is transposed.

    The `transposed` argument decides if it was recorded. Otherwise the inner calls and the shapes do.
    """
    if not call.name.startswith(("aten::convolution", "aten::_convolution")):
        return "conv" if "backward" in call.name else _kind(call, transposed=False)
    first = int("backward" in call.name)
    flag = value(call, 6 + first)
    if flag in ("True", "False"):
        return _kind(call, flag == "True")
    if any("transpose" in other.name and "conv" in other.name for other in inner):
        return _kind(call, transposed=True)
    # A transposed convolution's weight begins with the input's channels.
    image, weight = shape(call, first) or (), shape(call, first + 1) or ()
    if image[1:2] != weight[:1] or any(other.name in _FORWARD for other in inner):
        return _kind(call, transposed=False)
    return "conv"
