"""Every reader of text takes the same encodings and delimiters."""

import codecs
import csv
import gzip
import hashlib
import io
import json

import pytest
from builders import kineto_events, planted_corpus

from tracegen.benchmark.outside import read_predictions
from tracegen.corpus.index import load_steps, read_index
from tracegen.labels.taxonomy import label_named
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.training.examples import Examples
from tracegen.workloads.backendbench.records import read_records
from tracegen.workloads.backendbench.syntax import Limits
from tracegen.workloads.kernelbench import find_problems

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
each_encoding = pytest.mark.parametrize("encoding", [*UNICODE, "cp1252", "cp850"])
each_line_end = pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
ARGUMENTS = "((T([4, 8], f16), T([8, 2], f16)), {})"
NCU = [["ID", "Kernel Name", "gpu__time_duration.sum"], ["", "", "ns"], ["0", "café<1, 2>(a; b)", "1500"]]
PROBLEM = "# café\nModel = get_inputs = get_init_inputs = None\n"


def as_read(text, encoding):
    """A file does not say which code page it is in, so its letters outside ASCII are lost."""
    return text if encoding in UNICODE else text.replace("é", "\ufffd")


def table(rows, delimiter=",", line_end="\n", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=quoting).writerows(rows)
    return text.getvalue()


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def one_trace(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    planted_corpus(root, classes=(1,), groups=1, bins=4)
    entries = read_index(root)
    return Examples(entries, load_steps(entries, "counters", "bins"), "counters")


@each_encoding
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pytorch_profile_of_several_chunks(saved, encoding, pack):
    events = kineto_events([("café", 5 * i, 3, "aten::mm") for i in range(400)])
    recording = read_profile(saved(pack(json.dumps(events, ensure_ascii=False).encode(encoding))))
    assert (len(recording), recording.names) == (400, (as_read("café", encoding),))


def test_a_newline_of_one_byte_after_utf_16_is_ignored(saved):
    content = json.dumps(kineto_events([("k", 0, 3, None)])).encode("utf-16") + b"\n"
    assert read_profile(saved(content)).names == ("k",)


@each_encoding
@each_line_end
def test_nsight_compute_csv(saved, encoding, line_end):
    recording = read_profile(saved(table(NCU, line_end=line_end).encode(encoding)))
    assert (recording.names, recording.duration_ns.tolist()) == ((as_read(NCU[2][1], encoding),), [1500])


@each_encoding
@each_line_end
def test_recorded_calls(saved, encoding, line_end):
    rows = [["operator name", "args", "used in model"], ["aten.mm.default", ARGUMENTS, "café"]]
    (record,) = read_records(saved(table(rows, line_end=line_end).encode(encoding)), Limits())
    assert record == ("line 2", "aten.mm.default", ARGUMENTS, as_read("café", encoding), 1)


@each_encoding
@each_line_end
def test_predictions(saved, one_trace, encoding, line_end):
    rows = [["path", "l2", "note"], [one_trace.entries[0].path, "loss_mse", "café"]]
    (guess,) = read_predictions(saved(table(rows, line_end=line_end).encode(encoding)), one_trace)
    assert guess[:2] == label_named("loss_mse")


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(b"", "utf-8"), (b"", "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")],
)
def test_a_problem_file_keeps_its_digest(saved, mark, encoding):
    (problem,) = find_problems(saved(mark + PROBLEM.replace("\n", "\r\n").encode(encoding), "p.py"), [])
    assert (problem.flaw, problem.digest) == (None, hashlib.sha256(PROBLEM.encode()).hexdigest())


def test_a_problem_file_may_declare_its_code_page(saved):
    code = f"# coding: cp1252\nname = 'é'\n{PROBLEM}".encode("cp1252")
    (problem,) = find_problems(saved(code, "p.py"), [])
    assert (problem.flaw, problem.digest) == (None, hashlib.sha256(code).hexdigest())


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("title", ["", "Kernel Name, path, args; Ann's run\n\n"])
@pytest.mark.parametrize("column", ["note", "time, s", "a;b", "a|b", "Ann's 'best' run", ""])
def test_delimiters_beside_a_title_and_an_awkward_column(saved, one_trace, delimiter, quoting, title, column):
    def file(header, *rows):
        return saved(title + table([[*header, column], *([*row, "x"] for row in rows)], delimiter, quoting=quoting))

    (guess,) = read_predictions(file(["Path", "l1"], [one_trace.entries[0].path, "loss"]), one_trace)
    assert guess[:2] == label_named("loss")
    (record,) = read_records(file(["op_name", "args"], ["aten.mm", ARGUMENTS]), Limits())
    assert record.arguments == ARGUMENTS
    if delimiter != "|":
        assert read_profile(file(*NCU)).names == (NCU[2][1],)


def test_delimiters_inside_quotes_do_not_count(saved):
    rows = [[*row, "grid x, y, z, block x, y, z"] for row in NCU]
    assert read_profile(saved(table(rows, ";", quoting=csv.QUOTE_ALL))).names == (NCU[2][1],)


def test_a_table_that_the_profiled_program_prints_is_no_header(saved):
    launch = "  k (1, 1, 1)x(32, 1, 1), Context 1, Stream 7\n    gpu__time_duration.sum ns 1500\n"
    assert read_profile(saved(f"ID | Kernel Name | time\nID|1\n{launch}")).names == ("k",)


def test_a_wrong_prediction_is_named_by_its_line_in_the_file(saved, one_trace):
    with pytest.raises(InputError, match="line 4: 'gemm' is not a class"):
        read_predictions(saved(f'Title\npath;l1;"two\nlines"\n{one_trace.entries[0].path};gemm\n'), one_trace)
