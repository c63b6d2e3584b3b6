import csv
import itertools
import json
import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from builders import kineto_events, listed, planted_corpus, write_profile
from hypothesis import given, settings
from hypothesis import strategies as st

from tracegen.corpus.assign import PARTS, SplitRule, assign
from tracegen.corpus.index import Entry, read_index
from tracegen.corpus.layout import Location
from tracegen.labels.taxonomy import PARENT, Label
from tracegen.public.corpus import build_corpus

seeds = st.integers(0, 99)
corpora = st.lists(st.lists(st.integers(0, 5), min_size=2, max_size=4), min_size=1, max_size=25)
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


def trains_on_most(groups, part_of, classes):
    """Whether none of these sets of L2 classes has fewer traces in train than in test."""
    lead = {"train": 1, "val": 0, "test": -1}
    return all(sum(lead[part_of[g]] for g, cs in enumerate(groups) for c in cs if c in own) >= 0 for own in classes)


def parts_of_groups(groups, seed):
    parts = assign(entries := entries_of(groups), SplitRule(seed=seed), {})
    found = parts_by(entries, parts, lambda e: e.group)
    assert len(parts) == len(entries) and all(len(own) == 1 for own in found.values())
    return [found[f"g{g}"].pop() for g in range(len(groups))]


@given(st.lists(st.tuples(st.integers(0, 13), st.integers(15, 30)), min_size=1, max_size=30), seeds)
def test_groups_of_one_class_and_a_usual_size_keep_every_rule(sizes, seed):
    groups = [[c] * size for c, size in sizes]
    part_of, n_groups = parts_of_groups(groups, seed), Counter(c for c, _ in sizes)
    for parent in set(PARENT):
        own = {c for c in n_groups if PARENT[c] == parent}
        assert trains_on_most(groups, part_of, [own])
        if sum(n_groups[c] for c in own) >= 3:
            assert "test" in {part_of[g] for g, (c, _) in enumerate(sizes) if c in own}
    assert trains_on_most(groups, part_of, [{c} for c, n in n_groups.items() if n > 1])
    for c in (c for c, n in n_groups.items() if n >= 3):
        assert {part_of[g] for g, (own, _) in enumerate(sizes) if own == c} == set(PARTS)


@given(st.lists(st.tuples(st.integers(0, 13), st.integers(1, 30)), min_size=3, max_size=30), seeds)
def test_groups_of_any_size_fill_every_part_if_a_class_has_three(sizes, seed):
    part_of = parts_of_groups([[c] * size for c, size in sizes], seed)
    assert max(Counter(PARENT[c] for c, _ in sizes).values()) < 3 or set(part_of) == set(PARTS)


def test_large_groups_leave_a_class_untested_before_they_swell_a_part():
    groups = [[30] * 40] * 3 + [[c % 4] * 2 for c in range(30)]
    trained = set()
    for seed in range(4):
        part_of = parts_of_groups(groups, seed)
        shares = [sum(len(g) for g, own in zip(groups, part_of, strict=True) if own == part) / 180 for part in PARTS]
        assert part_of[:3] == ["train"] * 3 and shares == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
        trained.add(tuple(part == "train" for part in part_of))
    assert len(trained) == 4


@given(corpora, seeds)
def test_groups_of_mixed_classes_stay_whole_and_every_l1_class_in_three_is_tested(groups, seed):
    part_of = parts_of_groups(groups, seed)
    for parent in set(PARENT):
        reached = [part_of[g] for g, classes in enumerate(groups) if parent in {PARENT[c] for c in classes}]
        assert len(reached) < 3 or {"train", "test"} <= set(reached)


@settings(max_examples=150)
@given(st.lists(st.lists(st.integers(0, 4), min_size=2, max_size=3), min_size=4, max_size=7), seeds)
def test_coverage_is_found_wherever_brute_force_finds_it(groups, seed):
    classes = [*({c} for c in range(5)), {0, 1, 2}, {3, 4}]  # the last two are the L1 classes
    holders = [[g for g, cs in enumerate(groups) if own & set(cs)] for own in classes]

    def is_ideal(part_of):
        reached = [{part_of[g] for g in held} if len(held) >= 3 else set(PARTS) for held in holders]
        is_covered = all(len(own) == 3 for own in reached[:5]) and all("test" in own for own in reached[5:])
        return is_covered and "val" in part_of and trains_on_most(groups, part_of, classes)

    if any(map(is_ideal, itertools.product(PARTS, repeat=len(groups)))):
        assert is_ideal(parts_of_groups(groups, seed))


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


@pytest.mark.parametrize("name", ["grouped", "stratified"])
def test_an_l1_class_whose_children_are_all_rare_is_tested(name):
    assert set(assign(entries_of([[0], [1], [2]]), SplitRule(name), {}).values()) == set(PARTS)


def test_for_launches_the_classes_are_those_of_launches(tracegen, tmp_path):
    """Matmul has the most time in every profile, and only three of the twelve have a softmax."""
    for i in range(12):
        launches = [(f"mm{i}", 0, 900 + i, "aten::mm"), (f"relu{i}", 1000, 5, "aten::relu")]
        launches += [("softmax", 1100, 5, "aten::softmax")] * (i < 3)
        write_profile(tmp_path / f"p/{i}.json", kineto_events(launches))
    tracegen("import", "p", "root=c")
    assert "experiment=launch_classifier" in tracegen("train", "root=c", status=2).err
    for seed in range(3):
        assert re.search(r"softmax +1 +1 +1", tracegen("split", "root=c", "steps=launches", f"seed={seed}").out)
    assert "class of launches" in tracegen("split", "root=c", "seed=2").out
    assert "classes of their launches" in json.loads((tmp_path / "c/splits/test.json").read_text())["notes"]


def test_profiles_with_one_dominant_class_train_a_model_of_launches(tracegen, tmp_path, shared):
    tracegen("import", shared / "faults/corpora/one_dominant_class", "root=c")
    tracegen("train", "experiment=launch_classifier", "root=c", "out=run", "trainer.max_epochs=1", "fit.min_crops=64")
    tracegen("evaluate", "ckpt=run")
    rows = list(csv.reader((tmp_path / "run/confusion_l1_launch.csv").read_text().splitlines()))[1:]
    assert sum(any(map(float, row[1:])) for row in rows) == 3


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
    ("classes", "groups", "cause"),
    [((1,), 9, "only the class"), ((1, 2), 1, "too few groups"), ((1, 19), 2, "folds=3")],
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


@pytest.mark.slow
def test_seeds_train_on_different_public_groups_and_on_most_traces(tmp_path, shared):
    build_corpus("public", tmp_path / "c", shared)
    entries = read_index(tmp_path / "c")
    for steps in ("bins", "launches"):
        splits = [assign(entries, SplitRule(seed=seed, steps=steps), {}) for seed in range(4)]
        assert len({frozenset(e.group for e in entries if parts[e.path] == "train") for parts in splits}) == 4
        for parts in splits:
            shares = [Counter(parts.values())[part] / len(parts) for part in PARTS]
            assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.05)
