"""The version that every stored Recording, trace, split and checkpoint carries."""

from pathlib import Path

from tracegen.errors import InputError

FORMAT_VERSION = 1


def require_known_version(path: Path, version: object) -> None:
    if version != FORMAT_VERSION:
        raise InputError(
            f"{path}: has format version {version!r}, and this tracegen reads {FORMAT_VERSION}; upgrade tracegen"
        )
