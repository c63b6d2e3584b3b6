"""`--multirun`: one job for each combination of the swept settings, run by Hydra's launcher."""

import sys
from collections.abc import Callable, Sequence

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from tracegen.api.composing import Configs, own_hydra, quoted
from tracegen.api.places import RUNS, run_folder
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.process import command_line, environment
from tracegen.system.user_code import search_in

_QUIET = ("hydra/job_logging=none", "hydra/hydra_logging=none")


def multirun(configs: Configs, overrides: Sequence[str], run: Callable[[DictConfig, int, list[str]], int]) -> None:
    """Call `run` with each job's config, its number and its own overrides, except those that are taken literally."""
    argv = sys.argv

    def job(config: DictConfig) -> None:
        if configs.folder:  # a launcher may run the job in a new process
            search_in(configs.folder)
        number = int(HydraConfig.get().job.num)
        swept = [word for word in HydraConfig.get().overrides.task if quoted(word) == word]
        notice(f"Job {number}: {' '.join(swept)}")
        with command_line(argv):
            status = run(config, number, swept)
        if status:
            raise InputError(f"job {number} ended with status {status}; see its messages above")

    folder, search = configs.search_path()
    is_named = any(word.startswith("hydra.sweep.dir=") for word in overrides)  # the user's comes later, and so wins
    with run_folder(RUNS if is_named else None) as logs:
        words = [argv[0], "--multirun", "--config-path", folder, *search, f"hydra.sweep.dir={logs}", *_QUIET]
        words += overrides
        with configs.explained(overrides), own_hydra(), command_line(words), environment(HYDRA_FULL_ERROR="1"):
            hydra.main(None, configs.primary or configs.command, version_base="1.3")(job)()
