"""From a name, a class or a config to an architecture, and from a checkpoint back to one."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from torch import nn

from tracegen.networks.architectures.dilated import Architecture, Dilated
from tracegen.networks.architectures.gru import GRU
from tracegen.networks.architectures.protocol import Design
from tracegen.networks.architectures.transformer import Transformer
from tracegen.system.errors import InputError, require_parameters
from tracegen.system.user_code import class_named

ARCHITECTURES: dict[str, type[nn.Module]] = {"dilated": Dilated, "gru": GRU, "transformer": Transformer}
"""The built-in architectures. A checkpoint can load no other class unless the user names it."""


@dataclass(frozen=True)
class Blueprint(Design):
    """Any architecture but the dilated one, whose settings are an `Architecture`."""

    name: str
    settings: dict[str, Any]
    """The arguments of its class as JSON values, with the defaults written out."""

    def built_by(self, encoder: type[nn.Module]) -> "Blueprint":
        """A copy that knows the user's class. The class is no field, so it is never stored or compared."""
        bound = Blueprint(self.name, self.settings)
        object.__setattr__(bound, "_encoder", encoder)
        return bound

    def build(self, inputs: int) -> nn.Module:
        """A new encoder with these settings. It imports nothing."""
        if not (encoder := class_of(self)):
            raise InputError(
                f"the architecture {self.name!r} is not part of tracegen, and a checkpoint never imports the code that "
                "it names; if you have that class, name it yourself with architecture=MODULE.CLASS"
            )
        try:
            inspect.signature(encoder).bind(inputs, **self.settings)
        except TypeError as error:
            raise InputError(f"{self.name} does not fit its settings ({error}); check model.*") from None
        return encoder(inputs, **self.settings)


def design_of(model: Design | Mapping[str, Any] | str | type[nn.Module]) -> Design:
    """The architecture that a user chose: by name, as a class, or as a config with `_target_` and its settings."""
    if isinstance(model, Design):
        return model
    settings = dict(model) if isinstance(model, Mapping) else {"_target_": model}
    encoder = _encoder_class(settings.pop("_target_", Dilated))
    inputs, *parameters = inspect.signature(encoder).parameters.values()
    require_parameters(encoder, "model", settings, ours=[inputs.name])
    if encoder is Dilated:
        return _dilated(settings)
    for key in (key for key, value in settings.items() if not _is_plain(value)):
        raise InputError(
            f"model.{key} cannot be stored in a checkpoint; give numbers, text, lists or mappings without _target_, "
            "and build other objects in the class itself"
        )
    defaults = {parameter.name: parameter.default for parameter in parameters if _is_plain(parameter.default)}
    stored = msgspec.json.decode(msgspec.json.encode(defaults | settings))
    return Blueprint(_name_of(encoder), stored).built_by(encoder)


def class_of(design: Design) -> type[nn.Module] | None:
    """An architecture's class. None for a user's class that a checkpoint names and the user has not named again."""
    return getattr(design, "_encoder", ARCHITECTURES.get(design.name))


def config_of(design: Design) -> dict[str, Any]:
    """The `model` section of a config that gives this architecture."""
    encoder = ARCHITECTURES.get(design.name)
    settings = design.settings if isinstance(design, Blueprint) else msgspec.json.decode(msgspec.json.encode(design))
    return {"_target_": f"{encoder.__module__}.{encoder.__name__}" if encoder else design.name, **settings}


def described(design: Design) -> str:
    """The architecture for a message, such as `gru (width=64, layers=1, reach=7)`."""
    settings = ", ".join(f"{key}={value}" for key, value in config_of(design).items() if key != "_target_")
    return f"{design.name} ({settings})" if settings else design.name


def stored_design(fields: dict[str, Any]) -> Design:
    """The architecture in a checkpoint's meta. The dilated one is stored without a name."""
    return msgspec.convert(fields, Architecture if fields.get("name", "dilated") == "dilated" else Blueprint)


def named_again(stored: Design, architecture: str | type[nn.Module]) -> Design:
    """A checkpoint's architecture, with the class that the user names for it. Its module may have another name now."""
    encoder = _encoder_class(architecture)
    if (name := _name_of(encoder)).rpartition(".")[2] != stored.name.rpartition(".")[2]:
        remedy = "leave out architecture=" if stored.name in ARCHITECTURES else "name that class with architecture="
        raise InputError(f"it was trained with the architecture {stored.name!r}, not {name}; {remedy}")
    return stored.built_by(encoder) if isinstance(stored, Blueprint) else stored


def _encoder_class(target: Any) -> type[nn.Module]:
    if isinstance(target, str):
        if "." not in target and target not in ARCHITECTURES:
            raise InputError(f"{target!r} is not an architecture; use {', '.join(ARCHITECTURES)} or module.Class")
        target = ARCHITECTURES.get(target) or class_named(target)
    if isinstance(target, nn.Module):
        raise InputError(f"tracegen builds the network itself; give the class {type(target).__name__}, not an instance")
    if not (isinstance(target, type) and issubclass(target, nn.Module) and inspect.signature(target).parameters):
        raise InputError(
            f"{getattr(target, '__name__', type(target).__name__)} is not an architecture; give a subclass of "
            "torch.nn.Module whose first argument is the number of inputs"
        )
    return target


def _name_of(encoder: type[nn.Module]) -> str:
    built_in = (name for name, own in ARCHITECTURES.items() if own is encoder)
    return next(built_in, f"{encoder.__module__}.{encoder.__name__}")


def _dilated(settings: dict[str, Any]) -> Architecture:
    try:
        return msgspec.convert(settings, Architecture)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        problem = str(error).replace("`$.", "`model.")
        raise InputError(f"bad setting: {problem}; give whole numbers, and a list as [a] or [a,b]") from None


def _is_plain(value: Any) -> bool:
    """Whether JSON holds the value as it is. A nested `_target_` would have to be imported when it is loaded."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and key != "_target_" and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, str) or (type(value) is float and abs(value) < float("inf"))
