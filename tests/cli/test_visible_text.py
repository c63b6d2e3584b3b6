"""Text from users' files is never obeyed by a terminal or run by a spreadsheet."""

import csv
import io
import re
import sys
import warnings
from pathlib import Path

import pytest
from tqdm import tqdm

from tracegen.readers.profile import read_profile
from tracegen.system.console import notice, print_table, progress_bar
from tracegen.system.errors import InputError
from tracegen.system.files import csv_texts, write_csv
from tracegen.system.terminal import visible_output

FAULTS = Path(__file__).parents[1] / "faults" / "profiles"
NASTY, SHOWN = "a\x1b[2J\x07\x9b\u202e\u2066b", r"a\x1b[2J\x07\x9b\u202e\u2066b"
CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_an_escape_in_a_log(tracegen):
    for command in ("predict", "import"):
        assert r"==ERROR== \x1b]0;MARK\x07 failed" in tracegen(command, FAULTS / "escape_in_log.csv", status=2).err
    with pytest.raises(InputError, match=r"\\x1b\]0;MARK\\x07"):
        read_profile(FAULTS / "escape_in_log.csv")


def test_escapes_in_the_names_of_a_file_a_kernel_a_device_and_a_group(tracegen, tmp_path):
    files = [tmp_path / f"{NASTY}{n}.csv" for n in (1, 2)]
    for n, file in enumerate(files, 1):
        file.write_text(f"ID,Kernel Name,Device Name,gpu__time_duration.sum\n0,k{NASTY},H100 {NASTY},{n}000\n")
    for command in (["predict", files[0]], ["import", *files, "root=c", f"group='{NASTY}'"], ["show", "c"]):
        printed = "".join(tracegen(*command))
        assert SHOWN in printed
        assert not CONTROL.search(printed)


def test_notices_and_warnings(capsys):
    notice(f"{NASTY}\rc\td é")
    assert capsys.readouterr().err == f"{SHOWN}\\rc\td é\n"
    with visible_output():
        assert SHOWN in warnings.formatwarning(NASTY, UserWarning, "file", 1)


def test_tables_and_bars_keep_their_own_escapes(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", out := Terminal())
    monkeypatch.setattr(sys, "stderr", err := Terminal())
    with visible_output():
        print_table([NASTY, "n"], [[NASTY, 1]])
        print_table([NASTY, "two\nlines"], [[NASTY, 1]])
        with progress_bar(NASTY, 1) as advance:
            advance()
        list(tqdm([1], file=sys.stdout, position=1))
    for text in (out.getvalue(), err.getvalue()):
        assert SHOWN in text
        assert "\x1b[" in text.replace("\x1b[A", "")
        assert not re.search(r"\\x1b(?!\[2J)|\\r|\x1b\[2J", text)


@pytest.mark.parametrize("cell", [" =1+1", "\t=1", "\n+1", "\r\n -1", "\xa0@a", "\u3000\uff1d1", "\uff0b1", "\ufeff=1"])
def test_a_formula_stays_text_in_a_csv(tmp_path, cell):
    write_csv(tmp_path / "t.csv", [cell, "n"], [[cell, -1], [" a=1", 2]])
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [[f"'{cell}", "n"], [f"'{cell}", "-1"], [" a=1", "2"]]
    assert csv_texts([[cell]])[0].lstrip(b'"').startswith(b"'")
