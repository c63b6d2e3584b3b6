"""The setting `capture=` of `predict` and `import`."""

import os
from collections.abc import Callable
from pathlib import Path

from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.traces.recording import Recording


def pairing_with(capture: str | Path | None, max_bytes: int) -> Callable[[Recording, object], Recording]:
    """Read the capture, if any. Return a function that pairs a Recording with it, given its name for messages."""
    if capture is None or capture == "":
        return lambda recording, _: recording
    if not isinstance(capture, str | os.PathLike):
        raise InputError(f"capture= takes no {type(capture).__name__}; give the path of a profile, or of a folder")
    from tracegen.readers.graphs.files import Capture

    return Capture(user_path(capture), max_bytes).pair
