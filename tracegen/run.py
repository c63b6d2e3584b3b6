"""`python tracegen/run.py`, the same as `tracegen capture`. It runs from a checkout that is not installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from tracegen.cli.main import main

    sys.exit(main(["capture", *sys.argv[1:]]))
