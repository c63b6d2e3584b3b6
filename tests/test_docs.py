"""Every name, command, path, link and Python example in the docs works. The pages are scanned, so new ones count."""

import contextlib
import inspect
import io
import pkgutil
import re
import shlex
from collections import defaultdict
from functools import partial
from unittest import mock

import pytest
import torch
import yaml
from builders import REPOSITORY, documented_files, kineto_events, planted_corpus, write_profile

import tracegen as api
from tracegen.cli.main import COMMANDS, main

PATTERNS = ("README.md", "CONTRIBUTING.md", "docs/*.md", "models/*.md", "data/README.md", "data/starter/README.md")
PAGES = sorted(path for pattern in PATTERNS for path in REPOSITORY.glob(pattern))
CONFIGS = REPOSITORY / "configs"
FOLDERS = ("tracegen", "tests", "configs", "benchmarks", "bundle", "models", "docs", "examples", ".ci")
SCRIPTS = {"tracegen/run.py": "capture", "train.py": "train", "evaluate.py": "evaluate"}
NOT_SETTINGS = {"key", "kernel.KEY", "device", "ignore_index", "published", "swept", "alone"}
"""Placeholders, keywords in Python, and the settings of the bundle's script."""
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, *languages):
    return [code for language, code in BLOCK.findall(page.read_text()) if language in languages]


def prose(page):
    return BLOCK.sub("", page.read_text())


def inline_code(page):
    return [" ".join(code.replace("\\|", "|").split()) for code in re.findall(r"`([^`]+)`", prose(page))]


def code_lines(page):
    """Each piece of inline code, and each command of a shell block."""
    shell = "".join(blocks(page, "", "sh")).replace("\\\n", " ")
    return [part.strip() for line in [*inline_code(page), *shell.splitlines()] for part in line.split("&&")]


def wrong_names(page):
    text = page.read_text()
    names = set(re.findall(r"(?<![\w./-])tracegen(?:\.\w+)+", text))
    for module, imported in re.findall(r"from (tracegen[\w.]*) import ([\w, ]+)", text):
        names |= {f"{module}.{name.split()[0]}" for name in imported.split(",")}
    for name in sorted(names):
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            yield name


def wrong_paths(page):
    """Paths below the repository's folders, and Python files by the end of their path. `NAME` stands for any name."""
    for line in code_lines(page):
        for path in re.findall(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, FOLDERS))})/[\w./*-]*", line):
            if not any(REPOSITORY.glob(path.replace("NAME", "*"))):
                yield path
        if (
            script := re.fullmatch(r"(?:python )?([\w/]+\.py)(?: .*)?", line)
        ) and f"# {line}\n" not in page.read_text():
            places = (script[1], *(f"{folder}/**/{script[1]}" for folder in FOLDERS))
            if not any(any(REPOSITORY.glob(place)) for place in places):
                yield script[1]


def wrong_targets(page):
    targets = re.findall(r"^([\w-]+):", (REPOSITORY / "Makefile").read_text(), re.MULTILINE)
    for line in code_lines(page):
        if (found := re.match(r"make ([a-z][\w-]*)", line)) and found[1] not in targets:
            yield found[0]


def wrong_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def dotted_keys(tree, prefix=""):
    for key, value in tree.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from dotted_keys(value, f"{prefix}{key}.")


@pytest.fixture(scope="module")
def settings():
    """The keys and groups of all configs, and the keywords of the public functions."""
    known = {name for function in (api.predict, api.train) for name in inspect.signature(function).parameters}
    for path in [*CONFIGS.glob("*.yaml"), *CONFIGS.glob("*/*.yaml")]:
        tree = yaml.safe_load(path.read_text()) or {}
        known |= set(dotted_keys(tree if path.parent == CONFIGS else {path.parent.name: tree}))
    return known | NOT_SETTINGS


def wrong_settings(page, settings):
    """Settings that stand by themselves, as in `folds=N` or `fit.splice`."""
    for code in inline_code(page):
        if re.fullmatch(r"(?:fit|kernel|trainer)\.[a-z_.]+", code) and code not in settings:
            yield code
        if not re.fullmatch(r"[a-z][\w.]*=.*", code) or code.endswith(("=True", "=False")):
            continue
        for key, value in re.findall(r"(?:^| )([a-z][\w.]*)=(\S*)", code):
            is_choice = (CONFIGS / key).is_dir() and re.fullmatch(r"[a-z]\w*", value)
            if key not in settings or (is_choice and not (CONFIGS / key / f"{value}.yaml").exists()):
                yield f"{key}={value}"


def command_lines(page):
    """The words after `tracegen` in each command line, without the brackets of optional ones."""
    for line in code_lines(page):
        for script, command in SCRIPTS.items():
            line = line.replace(f"python {script}", f"tracegen {command}") if line.startswith("python") else line
        found = re.fullmatch(r"(?:(?:srun|time) .*?)?tracegen ([a-z].*?)(?: -- .*)?", line)
        if found := found or re.fullmatch(rf"((?:{'|'.join(COMMANDS)}) \S+=.*)", line):
            yield [re.sub(r"^\[|\]$", "", word) for word in shlex.split(found[1], comments=True)]


def wrong_commands(pages):
    """Composes the command lines, and runs none. Hydra is slow, so lines share a config where they can."""
    configs = defaultdict(dict)
    for command, *words in (line for page in pages for line in command_lines(page)):
        flags, choices, keys = [], {}, {}
        for before, word in zip(["", *words], words, strict=False):
            key, is_setting, value = word.partition("=")
            if before in ("--config-dir", "--config-name"):
                flags += [before, word]
            elif word.startswith("--") and word not in ("--help", "--config-dir", "--config-name"):
                keys[word] = word
            elif is_setting and not ((CONFIGS / key).is_dir() or "/" in key):
                keys[key] = f"{key}=1"
            elif is_setting:
                for option in re.findall(r"\b[a-z]\w*", value):
                    choices[key] = f"{key}={option}"
                    if not ("/" in key or "--config-dir" in words or (CONFIGS / key / f"{option}.yaml").exists()):
                        yield f"{command}: {key}={option}"
        # Whether a key such as kernel.levels exists depends on what its own line chooses.
        depends = flags or any("." in key for key in keys)
        shared = (command, *flags, *choices.values()) if depends else (command,)
        configs[bool(depends), shared] |= keys if depends else keys | choices
    for (_, shared), settings in configs.items():
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as complaint:
            status = main([*shared, *settings.values(), "--cfg"])
        if status:
            yield f"{' '.join(shared)}: {complaint.getvalue()}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_what_a_page_names_exists(page, settings):
    checks = (wrong_names, wrong_paths, wrong_targets, wrong_links, partial(wrong_settings, settings=settings))
    assert [wrong for check in checks for wrong in check(page)] == []


def test_every_command_line_composes(tracegen, tmp_path):
    for page in PAGES:
        documented_files(page, tmp_path)
    (tmp_path / "runs/mine").mkdir(parents=True)
    (tmp_path / "runs/mine/config.yaml").write_text(tracegen("train", "--cfg").out)
    assert list(wrong_commands(PAGES)) == []


def test_a_planted_mistake_is_found(tmp_path, settings):
    page = tmp_path / "page.md"
    page.write_text(
        "# Title\n`tracegen.predcit`, `tracegen/nowhere.py`, `gone.py`, `make tset`, `flods=3`, `model=grue`,\n"
        "`fit.splise`, `tracegen trian`, [a](#title), [b](#titel), [c](nowhere.md)\n"
        "```python\nfrom tracegen import Program, Wrokload\n```\n"
        "```\npython evaluate.py prat=val  # a comment\ntracegen list kernel=opps\n```\n"
    )
    assert list(wrong_names(page)) == ["tracegen.Wrokload", "tracegen.predcit"]
    assert set(wrong_paths(page)) == {"tracegen/nowhere.py", "gone.py"}
    assert list(wrong_targets(page)) == ["make tset"]
    assert list(wrong_links(page)) == ["#titel", "nowhere.md"]
    assert list(wrong_settings(page, settings)) == ["flods=3", "model=grue", "fit.splise"]
    complaints = " ".join(wrong_commands([page]))
    assert all(typo in complaints for typo in ("trian", "prat", "opps"))


# test_api.py runs the examples of python.md, and checks their results.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page.name != "python.md"], ids=lambda page: page.name
)
@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_the_python_examples_run(page, tmp_path, monkeypatch):
    """They run in order, beside a profile and a corpus. Training is cut short, and calls that need a GPU do nothing."""
    monkeypatch.chdir(tmp_path)
    examples = blocks(page, "python")
    write_profile(tmp_path / "profile.json.gz", kineto_events([("gemm", 100, 30, "aten::mm")]))
    if any('"corpus"' in code for code in examples):
        planted_corpus(tmp_path / "corpus")
        monkeypatch.setattr(api, "train", partial(api.train, trainer={"max_epochs": 1}, fit={"min_crops": 160}))
    on_a_gpu = [
        f"torch.cuda.{name}" for name in ("synchronize", "profiler.profile", "CUDAGraph", "Stream", "stream", "graph")
    ]
    for name in (*on_a_gpu, "torch.autograd.profiler.emit_nvtx"):
        monkeypatch.setattr(name, mock.create_autospec(pkgutil.resolve_name(name), return_value=mock.MagicMock()))
    names = {"step": lambda: torch.ones(2).sum()}
    for code in examples:
        exec(code, names)
    if "get_inputs" in names:  # a model in KernelBench's form
        names["Model"](*names["get_init_inputs"]())(*names["get_inputs"]())
    if "MyNet" in names:
        network = names["MyNet"](inputs=5)
        assert network(torch.ones(9, 5), torch.zeros(9, dtype=torch.long)).shape == (9, network.width)
