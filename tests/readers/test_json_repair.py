"""The almost-JSON that PyTorch writes, and where a refusal says that the damage lies."""

import json

import pytest
from builders import REPOSITORY
from hypothesis import given
from hypothesis import strategies as st

from tracegen.readers.kineto.chunks import mend
from tracegen.system.errors import InputError

GOOD = (REPOSITORY / "tests/faults/good.json").read_text()
KERNEL = '{"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 5, "dur": 1}'
NAMES = [
    'layer "attn"', 'a", "b', 'say "hi", then', '"', '5" disk', 'end",', 'q"}]', 'f(x="a", y="b")',
    '{"device": "cpu", "dtype": "float32", "n": 1}(12): run', '{"name": "x"}', 'lib = Library("a", "IMPL")\n(1): f',
]  # fmt: skip


def ranges(recording):
    labels = [recording.spans.labels[i] for i in recording.spans.label_id]
    return [name for kind, name in labels if kind == "range"]


@pytest.mark.parametrize("chunk_bytes", [1000, 70_001])
@pytest.mark.parametrize("space", [" ", "\n    ", ""])
def test_quotes_in_names_and_frames_wherever_the_chunks_end(read, chunk_bytes, space):
    names = NAMES * 80
    events = [
        f'{{"ph": "X", "cat": "user_annotation", "name": "{name}",{space}"pid": 1, "tid": 1, "ts": {i + 1}, "dur": 1, '
        f'"args": {{"Call stack": "{name};", "Ev Idx": 1}}}}, {KERNEL}'
        for i, name in enumerate(names)
    ]
    r = read(f'{{"traceEvents": [{",".join(events)}]}}', chunk_bytes=chunk_bytes)
    assert (ranges(r), len(r)) == (names, len(names))


def test_what_the_installed_pytorch_writes(tmp_path, read):
    from torch.profiler import ProfilerActivity, profile, record_function

    names = [name for name in NAMES if "\n" not in name]  # it drops line breaks
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        profiler.add_metadata("note", 'a "b"')
        profiler.add_metadata_json("empty", "")
        for name in names:
            with record_function(name):
                pass
    profiler.export_chrome_trace(str(tmp_path / "p"))
    text = (tmp_path / "p").read_text().replace('"traceEvents": [', f'"traceEvents": [{KERNEL},')
    assert ranges(read(text)) == names


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0}}\n  ]", "0}},\n  ]"),
        ("]\n}", "],\n}"),
        ('"shared memory": 0}', '"shared memory": 0, }'),
        ('"shared memory": 0}', '"shared memory": 0, "Group": "x",\n}'),
        ('"shared memory": 0}', '"shared memory": 0, "Group": }'),
        ('"args": {"dev', '"args": {\n, "Group": ""0"",, "dev'),
        ("[8, 1, 1]", "[8, 1, 1,]"),
        ('"schemaVersion": 1', '"schemaVersion": , "traceName": "a"b.json", "large": 1e999'),
        ('"traceEvents": [', '"traceEvents": [null, 3, {"ph": 1, "args": []},'),
    ],
)
def test_empty_values_stray_commas_and_odd_entries_change_nothing(read, old, new):
    assert old in GOOD
    assert read(GOOD.replace(old, new)).provenance.identity == read(GOOD).provenance.identity


TEXT = st.text(st.sampled_from('"\\\n {}[]:,an'), max_size=6) | st.sampled_from(["name", "pid", "Call stack"])


@given(
    st.dictionaries(
        TEXT, st.recursive(TEXT, lambda v: st.lists(v) | st.dictionaries(TEXT, v), max_leaves=5), max_size=3
    ),
    st.sampled_from([None, 1]),
)
def test_valid_json_keeps_its_meaning(document, indent):
    assert json.loads(mend(json.dumps(document, indent=indent).encode())) == document


@pytest.mark.parametrize("line", [2, 4, 1500, 2003, 2005])
@pytest.mark.parametrize("damage", ['"dur" 1', '"dur": @', '"x": "k" "dur": 1', '"x": [1, "dur": 1', '"x": {"y": 1'])
def test_a_refusal_gives_the_line(read, line, damage):
    sloppy = KERNEL.replace('"k"', '"C:\\k "a""')
    lines = ["{", '"a": {"dur": 1},', '"traceEvents": [', *[sloppy + ","] * 2000, "],", '"b": {"dur": 1}}']
    lines[line - 1] = lines[line - 1].replace('"dur": 1', damage)
    # A brace that is never closed shows only in the line after it, or at the end.
    where = f"({line:,}|{line + 1:,}|2,005)" if "{" in damage else f"{line:,}"
    with pytest.raises(InputError, match=f" at line {where}, byte "):
        read("\n".join(lines))


def test_no_repair_hides_a_lost_quote_comma_or_bracket(read):
    start, end = GOOD.index('{"ph"'), GOOD.index("aten::relu")
    for lost in (i for i in range(start, end) if GOOD[i] in '"{}[],:' and GOOD[i - 1 : i + 2].count(":") < 2):
        with pytest.raises(InputError, match=" at line "):
            read(GOOD[:lost] + GOOD[lost + 1 :])


def test_a_refusal_gives_the_byte_and_the_text_around_it(read):
    text = "[" + ", ".join([KERNEL.replace('"k"', '"a"b"')] * 5000) + ', {"ts": @}]'
    with pytest.raises(InputError, match=f"""damaged at line 1, byte {text.index("@") + 1:,}, near '.*"ts": @"""):
        read(text)


def test_the_search_for_a_broken_strings_end_stops_after_256_quotes(read):
    assert read("[" + KERNEL.replace('"k"', '"' + 'a"' * 257) + "]").names == ('a"' * 256 + "a",)
    with pytest.raises(InputError, match="damaged at line 1"):
        read("[" + KERNEL.replace('"k"', '"' + 'a"' * 258) + "]")


@pytest.mark.parametrize(
    "held", [{"fn": "f", "args": "x"}, {"id": "1", "cat": "dog"}, {f"k{i}": "v" for i in range(65)}]
)
def test_a_name_that_cannot_be_told_from_its_event_is_refused_and_not_cut(read, held):
    with pytest.raises(InputError, match="damaged at line 1"):
        read("[" + KERNEL.replace('"k"', f'"call {json.dumps(held)}"') + "]")
