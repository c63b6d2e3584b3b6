"""usage: tracegen download [NAME...] [out=DIR] [source=DIR]

Puts public profiles into a folder, to try `predict` or `import` on. A NAME may be a glob. Without one, it lists them.
"""

from pathlib import Path

from tracegen.api.settings import Invocation
from tracegen.cli.tables import print_table
from tracegen.public.files import save_files
from tracegen.public.manifest import matching, public_files
from tracegen.system.console import complain

TAKES_FILES = True


def run(call: Invocation) -> int:
    """List the public profiles, or fetch the named ones. Returns 2 if any could not be had, else 0."""
    if not call.files:
        rows = ([f.name, f.form, f.group, f.repo, f.licence, f.launches] for f in public_files())
        print_table(["name", "form", "group", "GitHub repository", "licence", "launches"], rows, 5)
        return 0
    saved = save_files(
        matching([name.as_posix() for name in call.files]), call.path("out") or Path("profiles"), call.path("source")
    )
    for file, target in saved.paths.items():
        print(f"{target}: from {file.repo} ({file.licence})")
    for file, reason in saved.unavailable.items():
        complain(f"{file.name}: {reason}")
    return 2 if saved.unavailable else 0
