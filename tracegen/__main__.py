"""`python -m tracegen`, the same as `tracegen`."""

import sys

from tracegen.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
