"""Which operation is this GPU running? Labelled GPU traces, and a classifier for them."""

import sys

from tracegen.moved import MovedModules

sys.meta_path.insert(0, MovedModules())
