"""An architecture with its settings: from a user's choice, and to and from a checkpoint. Importing needs no PyTorch."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import msgspec

from tracegen.system.errors import InputError, require_parameters
from tracegen.system.user_code import class_named

if TYPE_CHECKING:
    from torch import nn

ARCHITECTURES = {
    "dilated": "tracegen.networks.architectures.dilated.Dilated",
    "gru": "tracegen.networks.architectures.gru.GRU",
    "transformer": "tracegen.networks.architectures.transformer.Transformer",
}
"""The built-in classes, whose paths are in stored configs too. A checkpoint loads no other unless the user names it."""


@dataclass(frozen=True)
class Architecture:
    """The name of an encoder's class, and its settings."""

    name: str
    """A key of `ARCHITECTURES`, or a user's class as `module.Class`."""
    settings: dict[str, Any]
    """The arguments of its class as JSON values, with the defaults written out."""
    encoder: type | None = field(default=None, compare=False, repr=False)
    """The class, if the user has named it. It is never stored."""

    def build(self, inputs: int) -> "nn.Module":
        """A new, untrained encoder for rows of that many features."""
        if not self.encoder and self.name not in ARCHITECTURES:
            raise InputError(
                f"the architecture {self.name!r} is not part of tracegen, and a checkpoint never imports the code that "
                "it names; if you have that class, name it yourself with architecture=MODULE.CLASS"
            )
        encoder = self.encoder or class_named(ARCHITECTURES[self.name])
        try:
            inspect.signature(encoder).bind(inputs, **self.settings)
        except TypeError as error:
            raise InputError(f"{self.name} does not fit its settings ({error}); check model.*") from None
        return encoder(inputs, **self.settings)

    def with_class(self, named: "str | type[nn.Module]") -> "Architecture":
        """A checkpoint's architecture with the class that the user names for it, whose module may have moved."""
        name, encoder = _resolved(named)
        if name.rpartition(".")[2] != self.name.rpartition(".")[2]:
            remedy = "leave out architecture=" if self.name in ARCHITECTURES else "name that class with architecture="
            raise InputError(f"it was trained with the architecture {self.name!r}, not {name}; {remedy}")
        return replace(self, encoder=encoder)

    def stored(self) -> dict[str, Any]:
        """The form in a checkpoint, where settings without a name are those of `dilated`."""
        return self.settings if self.name == "dilated" else {"name": self.name, "settings": self.settings}

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> "Architecture":
        """The inverse of `stored`. A checkpoint from before a setting of `dilated` gets its default."""
        if "name" not in fields:
            return cls("dilated", fields | {"context": fields.get("context", 0), "stride": fields.get("stride", 0)})
        return cls(*msgspec.convert((fields["name"], fields["settings"]), tuple[str, dict[str, Any]]))


def architecture_of(model: "Architecture | Mapping[str, Any] | str | type[nn.Module]") -> Architecture:
    """The architecture that a user chose: by name, as a class, or as a config with `_target_` and its settings."""
    if isinstance(model, Architecture):
        return model
    settings = dict(model) if isinstance(model, Mapping) else {"_target_": model}
    name, encoder = _resolved(settings.pop("_target_", "dilated"))
    inputs, *parameters = inspect.signature(encoder).parameters.values()
    require_parameters(encoder, "model", settings, ours=[inputs.name])
    for key in (key for key, value in settings.items() if not _is_plain(value)):
        raise InputError(
            f"model.{key} cannot be stored in a checkpoint; give numbers, text, lists or mappings without _target_, "
            "and build other objects in the class itself"
        )
    defaults = {parameter.name: parameter.default for parameter in parameters if _is_plain(parameter.default)}
    architecture = Architecture(name, msgspec.json.decode(msgspec.json.encode(defaults | settings)), encoder)
    if name in ARCHITECTURES:  # its class refuses bad settings now, before any corpus is built or read
        architecture.build(1)
    return architecture


def config_of(architecture: Architecture) -> dict[str, Any]:
    """The `model` section of a config that gives this architecture."""
    return {"_target_": ARCHITECTURES.get(architecture.name, architecture.name), **architecture.settings}


def described(architecture: Architecture) -> str:
    """The architecture for a message, such as `gru (width=64, layers=1, reach=7)`."""
    settings = ", ".join(f"{key}={value}" for key, value in architecture.settings.items())
    return f"{architecture.name} ({settings})" if settings else architecture.name


def _resolved(target: Any) -> tuple[str, type]:
    """The name and the class of an architecture that is given as either."""
    from torch import nn

    if isinstance(target, str):
        if "." not in target and target not in ARCHITECTURES:
            raise InputError(f"{target!r} is not an architecture; use {', '.join(ARCHITECTURES)} or module.Class")
        target = class_named(ARCHITECTURES.get(target, target))
    if isinstance(target, nn.Module):
        raise InputError(f"tracegen builds the network itself; give the class {type(target).__name__}, not an instance")
    if not (isinstance(target, type) and issubclass(target, nn.Module) and inspect.signature(target).parameters):
        raise InputError(
            f"{getattr(target, '__name__', type(target).__name__)} is not an architecture; give a subclass of "
            "torch.nn.Module whose first argument is the number of inputs"
        )
    path = f"{target.__module__}.{target.__name__}"
    return next((name for name, built_in in ARCHITECTURES.items() if built_in == path), path), target


def _is_plain(value: Any) -> bool:
    """Whether JSON holds the value as it is. A nested `_target_` would have to be imported when it is loaded."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and key != "_target_" and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, str) or (type(value) is float and abs(value) < float("inf"))
