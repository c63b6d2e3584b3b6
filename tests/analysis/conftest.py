from functools import cache

import pytest

from tracegen.readers.profile import read_profile


@pytest.fixture(scope="session")
def real(shared):
    """Reads a real profile by its path in ../shared. Those in `profiles` serve several tests, and are read once."""
    kept = cache(read_profile)
    return lambda path: (kept if (shared / path).is_relative_to(shared / "profiles") else read_profile)(shared / path)
