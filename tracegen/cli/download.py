"""usage: tracegen download [NAME...] [out=DIR] [source=DIR]

Puts public profiles into a folder, to try `predict` or `import` on. A NAME may be a glob. Without one, it lists them.
"""

import hashlib
from pathlib import Path

from tracegen.api.settings import Invocation
from tracegen.cli.tables import print_table
from tracegen.public.files import downloaded, local_copies, read_checked
from tracegen.public.manifest import matching, public_files
from tracegen.system.console import complain
from tracegen.system.files import write_bytes

TAKES_FILES = True


def run(call: Invocation) -> int:
    """List the public profiles, or fetch the named ones. Returns 2 if any could not be had, else 0."""
    if not call.files:
        rows = ([f.name, f.form, f.group, f.repo, f.licence, f.launches] for f in public_files())
        print_table(["name", "form", "group", "GitHub repository", "licence", "launches"], rows, 5)
        return 0
    files, source = matching([name.as_posix() for name in call.files]), call.path("source")
    found = local_copies(files, source) if source else downloaded(files)
    problems = {file.name: reason for file, reason in found.unavailable.items()}
    for file, path in found.paths.items():
        target, content = (call.path("out") or Path("profiles")) / path.name, path.read_bytes()
        if hashlib.sha256(content).hexdigest() != file.sha256:  # a local copy may be an export of the original
            read_checked(file, path)
        if target.exists() and target.read_bytes() != content:
            problems[file.name] = f"{target} is another file, and stays; give another out=DIR"
        else:
            write_bytes(target, content)
            print(f"{target}: from {file.repo} ({file.licence})")
    for name, reason in problems.items():
        complain(f"{name}: {reason}")
    return 2 if problems else 0
