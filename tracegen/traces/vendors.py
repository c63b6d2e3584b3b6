"""Tells who made a GPU from its name."""

import re

_WORDS = {"NVIDIA": "NVIDIA|Tesla|Quadro|GeForce|TITAN", "AMD": "AMD|Instinct|Radeon"}


def vendor_of(device: str) -> str:
    """Return `NVIDIA`, `AMD` or `unknown` for a device's name."""
    return next((vendor for vendor, words in _WORDS.items() if re.search(words, device)), "unknown")
