import itertools
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from builders import listed, planted_corpus
from hypothesis import given, settings
from hypothesis import strategies as st

from tracegen.corpus.assign import PARTS, SplitRule, assign
from tracegen.corpus.index import Entry
from tracegen.corpus.layout import Location
from tracegen.labels.taxonomy import PARENT, Label

seeds = st.integers(0, 99)
corpora = st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=4), min_size=1, max_size=25)
"""Per group, the dominant class of each of its traces."""


def entries_of(groups):
    return [
        Entry(Location(Path(), "m", f"g{g}/t{t}"), f"g{g}", Label(PARENT[c], c))
        for g, classes in enumerate(groups)
        for t, c in enumerate(classes)
    ]


def parts_by(entries, parts, key):
    found = defaultdict(set)
    for entry in entries:
        if entry.path in parts:
            found[key(entry)].add(parts[entry.path])
    return found


@given(corpora, seeds, st.randoms(use_true_random=False), st.sampled_from(["grouped", "stratified"]))
def test_the_order_of_files_does_not_matter(groups, seed, random, name):
    entries, rule = entries_of(groups), SplitRule(name, seed)
    assert assign(entries, rule, {}) == assign(random.sample(entries, len(entries)), rule, {})


@given(corpora, seeds)
def test_groups_stay_whole_and_classes_that_lead_three_are_everywhere(groups, seed):
    entries = entries_of(groups)
    parts = assign(entries, SplitRule(seed=seed), {})
    assert len(parts) == len(entries)
    assert all(len(found) == 1 for found in parts_by(entries, parts, lambda e: e.group).values())
    led = Counter(c for classes in groups for c in set(classes) if 2 * classes.count(c) > len(classes))
    reached = parts_by(entries, parts, lambda e: e.label.l2)
    assert all(reached[c] == set(PARTS) for c, n in led.items() if n >= 3)


@settings(max_examples=150)
@given(st.lists(st.lists(st.integers(0, 4), min_size=2, max_size=3), min_size=4, max_size=7), seeds)
def test_coverage_is_found_wherever_brute_force_finds_it(groups, seed):
    holders = [held for c in range(5) if len(held := [g for g, cs in enumerate(groups) if c in cs]) >= 3]

    def covers(part_of):
        return all(len({part_of[g] for g in held}) == 3 for held in holders)

    parts = assign(entries_of(groups), SplitRule(seed=seed), {})
    ours = [parts[f"kernels/m/_out/g{g}/t0/input/tensor_input.npz"] for g in range(len(groups))]
    assert covers(ours) == any(map(covers, itertools.product(PARTS, repeat=len(groups))))


@given(corpora, corpora, seeds)
def test_added_traces_move_nothing_and_join_their_groups(groups, more, seed):
    before = assign(entries_of(groups), SplitRule(seed=seed), {})
    entries = entries_of([[*classes, 0] for classes in groups] + more)
    after = assign(entries, SplitRule(seed=seed), before)
    assert before.items() <= after.items()
    assert all(len(found) == 1 for found in parts_by(entries, after, lambda e: e.group).values())


@pytest.mark.parametrize("name", ["grouped", "stratified"])
def test_shares_are_near_80_10_10_and_seeds_differ(name):
    entries = entries_of([[c] * 3 for c in range(20) for _ in range(10 + c)])
    parts = assign(entries, SplitRule(name), {})
    assert [Counter(parts.values())[p] / len(parts) for p in PARTS] == pytest.approx([0.8, 0.1, 0.1], abs=0.015)
    assert parts != assign(entries, SplitRule(name, seed=1), {})


def test_stratified_tests_an_l1_class_whose_children_are_all_rare():
    entries = entries_of([[0], [1], [2]])
    assert "test" in assign(entries, SplitRule("stratified"), {}).values()
    assert set(assign(entries, SplitRule("grouped"), {}).values()) == {"train"}


def test_a_cap_keeps_coverage_and_small_classes():
    entries = entries_of([[1] * 40] * 4 + [[20]] * 3)
    rule = SplitRule(max_per_class=6)
    parts = assign(entries, rule, {})
    assert Counter(e.label.l2 for e in entries if e.path in parts) == {1: 6, 20: 3}
    assert list(parts_by(entries, parts, lambda e: e.label.l2).values()) == [set(PARTS)] * 2
    assert assign(entries, rule, parts) == parts


def test_the_command_reports_extends_and_keeps_what_it_replaces(tracegen, tmp_path):
    paths = planted_corpus(tmp_path)
    (tmp_path / paths[0]).rename(tmp_path / "later")
    assert "0 of 4 test traces share a group" in tracegen("split", "root=.").out
    test = listed(tmp_path, "test")
    (tmp_path / "later").rename(tmp_path / paths[0])
    assert "1 new traces extend" in tracegen("split", "root=.").err
    assert listed(tmp_path, "test") == test
    tracegen("split", "root=.", "split=stratified")
    assert (tmp_path / "splits/earlier/1/test.json").exists()
    (tmp_path / paths[3]).unlink()
    assert paths[3] in tracegen("split", "root=.", "split=stratified", status=2).err


@pytest.mark.parametrize(
    ("classes", "groups", "cause"), [((1,), 9, "only the class"), ((1, 2), 1, "too few groups"), ((1, 2), 2, "folds=3")]
)
def test_a_corpus_that_cannot_be_split_is_told_what_to_capture(tracegen, tmp_path, classes, groups, cause):
    planted_corpus(tmp_path, classes, groups)
    message = tracegen("split", "root=.", status=2).err
    assert cause in message
    assert "kernel=ops" in message
    assert not (tmp_path / "splits").exists()


def test_a_split_that_lost_a_file_does_not_claim_that_nothing_moved(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    tracegen("split", "root=c")
    (tmp_path / "c/splits/test.json").unlink()
    said = tracegen("split", "root=c").err
    assert "test.json is missing" in said and "no trace changed" not in said
