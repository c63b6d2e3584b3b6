import json

import pytest

from tracegen.readers.kineto import reader
from tracegen.readers.profile import read_profile
from tracegen.readers.source import open_source


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Saves bytes, text, or anything else as JSON, and reads that as a profile."""
    folder = tmp_path_factory.mktemp("profiles")

    def read(content, name="p.json", chunk_bytes=None, **options):
        content = content if isinstance(content, bytes | str) else json.dumps(content)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        if chunk_bytes is None:
            return read_profile(folder / name, **options)
        with open_source(folder / name, 1 << 30) as source:
            return reader.read(source, chunk_bytes)

    return read
