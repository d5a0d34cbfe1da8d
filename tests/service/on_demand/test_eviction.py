"""The policy of `--model-memory`, without a server."""

from jitserve.core.demands import Demand, Need
from jitserve.core.snapshot import ModelStatus, Snapshot, Update
from jitserve.repository.on_demand.eviction import Admit, Evict, Occupant, next_move

NOW = 1000.0
A, B, C, D = (("a", 1), ("b", 1), ("c", 1), ("d", 1))


def used(version, ago, **state):
    return Occupant(version, 10, last_used=NOW - ago, **state)


def move(occupants, need=Need.CALL, waited=0.0, size=10, budget=20):
    return next_move(budget, occupants, [Demand(need, NOW - waited, C)], {C: size}, NOW)


def test_what_fits_is_admitted():
    assert move([used(A, 5)]) == Admit(C)
    assert move([used(A, 5), Occupant(C, 10, is_loading=True)]) is None


def test_the_least_recently_used_goes():
    assert move([used(A, 1), used(B, 5)]) == Evict(B)
    assert move([used(A, 1), used(B, 5, since=NOW)]) == Evict(A)


def test_one_that_is_busy_loading_or_fixed_stays():
    for state in ("is_busy", "is_loading", "is_fixed"):
        assert move([used(A, 2), used(B, 5, **{state: True})], waited=60) == Evict(A)
        assert move([used(A, 2), used(B, 5, **{state: True})], waited=60, size=20) is None


def test_room_that_is_being_freed_is_waited_for_and_kept_for_the_first_demand():
    occupants = [used(A, 1), used(B, 5, since=NOW, is_leaving=True)]
    demands = [Demand(Need.CALL, NOW, D), Demand(Need.CALL, NOW - 1, C)]
    assert next_move(25, occupants, demands, {C: 10, D: 5}, NOW) is None
    assert move([used(A, 1), used(B, 5, since=NOW - 60, is_leaving=True)]) == Evict(A)


def test_models_that_are_never_idle_take_turns():
    occupants = [used(A, 0.1, is_busy=True), used(B, 0.2, is_busy=True)]
    assert move(occupants) is None
    assert move(occupants, waited=2) == Evict(B)
    assert move([used(A, 0, is_busy=True, since=NOW)], waited=2, budget=10) is None


def test_only_an_inner_call_that_would_wait_for_itself_passes_the_budget():
    own = [used(A, 1, is_fixed=True), used(B, 1, is_fixed=True)]
    assert move(own, waited=60) is None
    assert move(own, Need.INNER_CALL) == Admit(C)
    assert move([own[0], used(B, 5, is_busy=True)], Need.INNER_CALL) is None
    assert next_move(20, [used(A, 1), used(B, 3), used(C, 2)], [], {}, NOW) == Evict(B)


def test_a_shadow_takes_only_room_that_callers_have_left():
    assert move([used(A, 1), used(B, 5)], Need.SHADOW, waited=60) is None
    assert move([used(A, 1), used(("c", 2), 60)], Need.SHADOW) is None
    assert move([used(A, 1), used(B, 60)], Need.SHADOW) == Evict(B)


def test_an_update_carries_only_the_models_that_changed():
    same, changed = ModelStatus("same"), ModelStatus("changed", unloaded=True)
    before = Snapshot({"same": same, "changed": ModelStatus("changed"), "gone": same})
    after = Snapshot({"same": same, "changed": changed}, started=True)
    update = Update.between(before, after)
    assert list(update.changed.models) == ["changed"]
    assert update.applied_to(before) == after
