"""The `tracegen` command."""

import atexit
import gc
import importlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple, NoReturn

from tracegen import __version__
from tracegen.system.console import complain, notice
from tracegen.system.errors import InputError
from tracegen.system.process import environment
from tracegen.system.terminal import visible_output


class Command(NamedTuple):
    """A command. `run_<name>` in its module below `tracegen.cli` runs it, and that function's docstring is its help."""

    module: str
    summary: str
    takes: Literal["files", "program", None] = None
    """What it takes besides settings: files by position, or a program's command line after `--`."""
    sweeps: str = ""
    """If it accepts `--multirun`, the function that runs its jobs."""
    aliases: Mapping[str, str] = {}
    """The full keys of settings that Hydra would take for a config group."""


_KERNEL_MODEL = {"model": "kernel.model"}
_MODEL_CLASS = {"+model._target_": "++model._target_"}
COMMANDS = {
    "predict": Command("predict", "say where the GPU's time went in a profile", "files"),
    "record": Command("predict", "profile a program with Nsight Compute, then label it", "program"),
    "show": Command("corpora", "draw a trace, or summarise a corpus", "files"),
    "capture": Command(
        "capture", "run workloads into a corpus", sweeps="tracegen.api.composing.multirun", aliases=_KERNEL_MODEL
    ),
    "list": Command("capture", "list workloads", aliases=_KERNEL_MODEL),
    "download": Command("corpora", "list or fetch public profiles", "files"),
    "import": Command("corpora", "turn profiles into labelled traces, or merge corpora", "files"),
    "split": Command("corpora", "split a corpus into train, val and test"),
    "export": Command("corpora", "write a corpus to publish, with checksums and a data card"),
    "train": Command("training", "train a model", sweeps="tracegen.cli.sweeps.run_sweep", aliases=_MODEL_CLASS),
    "evaluate": Command("evaluation", "score a model and write its report"),
    "benchmark": Command("benchmark", "compare the model with baselines, for quality and speed"),
    "doctor": Command("capture", "check what this machine can capture"),
    "build": Command("capture", "compile the CUDA workloads ahead"),
    "starter": Command("capture", "capture the starter corpus into one archive"),
}


def command() -> NoReturn:
    """Run `main` and exit. A `predict` without PyTorch has nothing to clean up, and skips Python's slow exit."""
    status = main()
    if sys.argv[1:2] == ["predict"] and "torch" not in sys.modules:
        with suppress(OSError):  # then the usual exit reports it
            print(end="", flush=True)
            os._exit(status)
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2 for a mistake that the user can mend."""
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        if argv is None and name == "predict":
            _tune_process()
        with until_the_reader_leaves(), visible_output():
            return _dispatch(name, arguments)
        return 0
    except InputError as error:
        complain(error)
    except OSError as error:
        complain(f"{error}; check the path, its permissions and the free disk space, then run it again")
    except KeyboardInterrupt:
        notice("Interrupted. What was finished is kept.")
        return 130
    return 2


@contextmanager
def until_the_reader_leaves() -> Iterator[None]:
    """End the block quietly where the reader of the output has seen enough, as with `| head`."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _tune_process() -> None:
    """Cut the fixed costs of a process that may live for under a second. A program that calls `main` is left alone."""
    gc.set_threshold(1_000_000)  # imports and profiles make many objects that live on
    atexit.register(gc.freeze)  # spares the collections that Python runs as it exits
    # OpenBLAS would start a thread per core, which spins while it waits. The shipped model has threads of its own.
    with environment(OPENBLAS_NUM_THREADS=os.environ.get("OPENBLAS_NUM_THREADS", "1")):
        importlib.import_module("numpy")


def _dispatch(name: str, arguments: list[str]) -> int:
    if name in ("-h", "--help", "help"):
        print("usage: tracegen COMMAND [FILE...] [key=value ...]\n\nWhich operation is this GPU running?\n")
        print(*(f"  {word:10} {command.summary}" for word, command in COMMANDS.items()), sep="\n")
        print("\n`tracegen COMMAND --help` lists a command's settings.")
        return 0
    if name == "--version":
        print(f"tracegen {__version__}")
        return 0
    if name not in COMMANDS:
        raise InputError(f"{name!r} is not a command; use one of {', '.join(COMMANDS)}")
    from tracegen.cli.arguments import run_command

    module = importlib.import_module(f"tracegen.cli.{COMMANDS[name].module}")
    return run_command(name, getattr(module, f"run_{name}"), arguments) or 0
