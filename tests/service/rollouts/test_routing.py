"""The split, the settings, the plan and the guard's rule, without a server."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from jitserve.core.control import Verdict
from jitserve.core.guard import Tally, breach
from jitserve.core.routing import Bounds, Split
from jitserve.repository.plan import LoadVersion, next_step
from jitserve.repository.rollout import Rollout
from jitserve.repository.scanning.scan import ScannedModel, ScannedVersion
from jitserve.repository.settings.model import read_model_settings
from jitserve.wire.differences import between_results
from jitserve.wire.signature import Parameter, Signature
from jitserve.wire.values import JsonText
from jitserve_engines.errors import LoadError

KEYS = [b"user-%d" % n for n in range(4000)]


def owners(shares):
    return list(map(Split("m", shares).choose, KEYS))


def test_keys_get_the_versions_that_they_got_in_earlier_releases():
    assert "".join(map(str, owners({1: 50, 2: 30, 3: 20})[:24])) == "112121211121111112133211"


@pytest.mark.parametrize("keys", [KEYS, [None] * len(KEYS), [b" "] * len(KEYS)])
def test_each_version_gets_its_share(keys):
    shares = {1: 60, 2: 0, 3: 10, 7: 30}
    counts = Counter(map(Split("m", shares).choose, keys))
    assert counts.keys() == {1, 3, 7}
    assert all(abs(100 * counts[n] / len(keys) - shares[n]) < 5 for n in shares)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({1: 90, 2: 10}, {2: 50, 1: 50}),
        ({1: 90, 2: 10}, {1: 80, 2: 10, 3: 10}),
        ({1: 90, 3: 10}, {1: 80, 2: 10, 3: 10}),
        ({1: 80, 2: 10, 3: 10}, {1: 50, 2: 40, 3: 10}),
        ({1: 80, 2: 10, 3: 10}, {1: 50, 2: 10, 3: 40}),
        ({1: 80, 2: 10, 4: 10}, {1: 20, 2: 40, 4: 40}),
        ({1: 80, 2: 10, 3: 10}, {2: 90, 3: 10}),
    ],
)
def test_a_key_moves_only_from_a_share_that_fell_to_one_that_rose(before, after):
    moves = {pair for pair in zip(owners(before), owners(after), strict=True) if len(set(pair)) > 1}
    change = {n: after.get(n, 0) - before.get(n, 0) for n in before | after}
    assert moves
    assert all(change[old] < 0 < change[new] for old, new in moves)


def settings_of(folder, text):
    (folder / "jitserve.toml").write_text(text)
    return read_model_settings(folder)


def test_versions_and_shares_may_be_typed_as_text(tmp_path):
    text = 'shadow = "3"\n[traffic]\n"01" = "99.5 %"\n2 = 0.5\n[labels]\nstable = "1"'
    routing = settings_of(tmp_path, text).routing(None)
    assert (routing.shares, routing.labels, routing.shadow) == ({1: 99.5, 2: 0.5}, {"stable": 1}, 3)


def test_a_label_stands_for_its_version_in_the_settings_too(tmp_path):
    text = """shadow = "next"
    traffic = { stable = 80, canary = "10%", 2 = 10 }
    labels = { stable = 1, canary = 2, next = 3 }
    guard = { max_latency = 1, fallback = "canary" }"""
    routing = settings_of(tmp_path, text).routing(None)
    assert (routing.shares, routing.shadow, routing.guard.fallback) == ({1: 80, 2: 20}, 3, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[traffic]\n1 = 90\n2 = 20", "add up to 110, expected 100"),
        ("[traffic]\n1 = 0.9\n2 = 0.1", "add up to 1, expected 100"),
        ("[traffic]\n1 = 0", "add up to 0"),
        ("[traffic]\n1 = 110\n2 = -10", "percentage from 0 to 100, not 110"),
        ("[traffic]\n1 = nan", "not nan"),
        ("[traffic]\n1 = true", "not True"),
        ("[traffic]\nv1 = 100", "expected a version's number, not 'v1'"),
        ("[traffic]\n1 = 50\n01 = 50", "names a version twice"),
        ("traffic = 10", "expected a table"),
        ("[traffic]\n1 = 100\nshadow = 3", r"`shadow` stands below \[traffic\].*top of the file"),
        ("[labels]\nstable = 1\nshadow = 3", r"`shadow` stands below \[labels\]"),
        ("[labels]\nstable = 1\nkeep = 3", r"`keep` stands below \[labels\]"),
        ("[functions.f]\nshadow = 3", r"`shadow` stands below \[functions.f\]"),
        ("[labels]\n1 = 2", "a label is a letter"),
        ("[labels]\nstable = 'newest'", "expected a version's number"),
        ("shadow = true", "expected a version's number"),
        ("[traffic]\n1 = 100\n[guard]", "needs `max_error_rate`"),
        ("[traffic]\n1 = 100\n[guard]\nmax_error_rate = 5", "less than 1"),
        ("[traffic]\n1 = 100\n[guard]\nerrors = 5", r"under \[guard\] are: max_error_rate"),
        ("[traffic]\n1 = 100\n[guard]\nmax_latency = 1\nfallback = 2", r"not in \[traffic\]"),
        ("[guard]\nmax_latency = 1", "there are none"),
    ],
)
def test_settings_that_make_no_sense_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(LoadError, match=message):
        settings_of(tmp_path, text)


class Plan:
    """Follows the plan as the supervisor does."""

    def __init__(self, folder):
        self.folder, self.rollout, self.loaded, self.files = folder, Rollout("m"), {}, {}

    def edit(self, text, folders=(1, 2, 3), broken=()):
        """Returns each routing's shares that callers could meet on the way."""
        settings = settings_of(self.folder, text)
        versions = {
            n: ScannedVersion(n, self.folder, settings.of_engines(), self.files.get(n, frozenset()))
            for n in folders
        }
        scanned, failed, seen = ScannedModel("m", self.folder, versions, settings), [], []
        while True:
            self.rollout.follow(scanned, self.loaded, failed)
            routing = self.rollout.routing
            assert routing.versions <= self.loaded.keys()
            seen += [routing.shares] * (routing.shares not in seen[-1:])
            if (step := next_step(scanned, self.loaded, failed, routing.versions)) is None:
                return seen
            if not isinstance(step, LoadVersion):
                del self.loaded[step.number]
            elif step.scanned.number in broken:
                failed.append(step.scanned)
            else:
                self.loaded[step.scanned.number] = step.scanned


@pytest.fixture
def plan(tmp_path):
    return Plan(tmp_path)


def test_a_shadow_never_answers_although_it_is_the_highest_and_loads_first(plan):
    assert plan.edit("shadow = 3") == [{}, {2: 100}]
    assert plan.loaded.keys() == {2, 3}


def test_the_old_routing_stays_until_every_named_version_has_loaded(plan):
    plan.edit("", folders=[1])
    assert plan.edit("shadow = 3\n[traffic]\n1 = 90\n2 = 10") == [{1: 100}, {1: 90, 2: 10}]
    assert plan.edit("versions = [1]") == [{1: 100}]
    assert plan.loaded.keys() == {1}


@pytest.mark.parametrize(
    ("files", "problem"),
    [({"folders": (1, 2)}, "version 3, which has no folder"), ({"broken": [3]}, "has not loaded")],
)
def test_a_version_that_cannot_serve_leaves_the_old_routing(plan, files, problem):
    plan.edit("[traffic]\n1 = 90\n2 = 10", folders=(1, 2))
    assert plan.edit("[traffic]\n2 = 50\n3 = 50", **files) == [{1: 90, 2: 10}]
    assert problem in plan.rollout.problem
    assert plan.edit("[traffic]\n2 = 50\n3 = 50")[-1] == {2: 50, 3: 50}
    assert (plan.rollout.problem, plan.loaded.keys()) == (None, {2, 3})


def test_at_start_up_the_versions_that_work_take_the_traffic(plan):
    assert plan.edit("[traffic]\n1 = 80\n2 = 10\n3 = 10", broken=[2]) == [{}, {1: 90, 3: 10}]
    assert "version 2, which has not loaded" in plan.rollout.problem


@pytest.mark.parametrize("text", ["shadow = 2", "[traffic]\n1 = 100\n2 = 0"])
def test_a_version_without_traffic_does_not_stand_in_for_one_that_fails(plan, text):
    assert plan.edit(text, folders=(1, 2), broken=[1]) == [{}]


def test_a_verdict_holds_until_the_canary_or_the_rollout_changes(plan):
    text = "[traffic]\n1 = 90\n2 = 10\n[guard]\nmax_error_rate = 0.1"
    plan.edit(text, folders=(1, 2))
    rollout = plan.rollout
    for files, edited in (({2: frozenset([("model.onnx", 1, 2, 3)])}, ""), ({}, "\nmin_calls = 5")):
        verdict = Verdict("m", 2, rollout.id, "it failed.")
        assert [rollout.accept(verdict), rollout.accept(verdict)] == [True, False]
        rollout.note_load(2)
        plan.edit(text)
        assert rollout.routing.without(rollout.withdrawn).shares == {1: 100, 2: 0}
        plan.files |= files
        plan.edit(text + edited)
        assert not rollout.accept(verdict)
        assert not rollout.withdrawn


def test_a_verdict_outlasts_a_restart_but_not_an_edit_that_is_undone(plan, tmp_path):
    def after_a_restart(text):
        (restarted := Plan(tmp_path)).edit(text)
        return list(restarted.rollout.withdrawn)

    plan.edit(text := "[traffic]\n1 = 90\n2 = 10\n[guard]\nmax_error_rate = 0.1")
    plan.rollout.accept(Verdict("m", 2, plan.rollout.id, "it failed."))
    assert (after_a_restart(text), after_a_restart(f"{text}5")) == ([2], [])
    plan.edit(f"{text}5")
    plan.edit(text)
    assert (list(plan.rollout.withdrawn), after_a_restart(text)) == ([], [])


@pytest.mark.parametrize(
    ("canary", "fallback", "reason"),
    [
        (Tally(100, 5, 0, 5), Tally(900, 0, 0, 0), None),
        (Tally(100, 6, 0, 0), Tally(0, 0, 0, 0), "6 of 100 calls failed"),
        (Tally(100, 0, 0, 6), Tally(900, 0, 0, 0), "6 of 100 calls took more than 0.2 s"),
        (Tally(100, 0, 38, 0), Tally(900, 0, 270, 0), None),  # Its callers send bad input.
        (Tally(100, 0, 100, 0), Tally(0, 0, 0, 0), None),
        (Tally(100, 0, 30, 0), Tally(900, 0, 0, 0), "30 of 100 calls failed"),
    ],
)
def test_the_guard_blames_a_canary_only_for_what_is_its_own(canary, fallback, reason):
    bounds = Bounds(1, 100, 0.05, 0.2, 95)
    found = breach(canary, fallback, bounds)
    assert found is None if reason is None else found.startswith(reason)
    assert not breach(canary, fallback, replace(bounds, max_error_rate=None, percentile=90))


def results(*names):
    return Signature("f", (), tuple(Parameter(name, "", "json", None) for name in names))


@pytest.mark.parametrize(
    ("first", "second", "difference"),
    [
        (np.float32([1, np.nan]), np.float64([1 + 2**-12, np.nan]), (True, 2**-12)),
        (np.float32([1, 2]), np.float32([1.5, np.nan]), (False, 0.5)),
        (np.float32([1]), np.float32([[1]]), (False, 0)),
        (np.int64([2**40]), np.int64([2**40 + 1]), (False, 1)),
        (np.zeros(70000), np.arange(70000) // 69999, (False, 1)),
        (np.array([b"a"], object), np.array([b"b"], object), (False, 0)),
        ([{"id": 3, "score": 0.5}], [{"score": 0.5 + 2**-14, "id": 3}], (True, 2**-14)),
        ([{"text": "a", "score": 0.5}], [{"text": "b", "score": 0.75}], (False, 0.25)),
        (JsonText.of([1, 2]), [1, 2, 3], (False, 0)),
        ([True], [1], (False, 0)),
    ],
)
def test_answers_agree_within_the_tolerance(first, second, difference):
    assert between_results(results("y"), [first], results("z"), [second], 1e-4) == difference


def test_outputs_are_matched_by_name():
    assert between_results(results("a", "b"), [1, 2], results("b", "a"), [2, 1], 0).agrees
