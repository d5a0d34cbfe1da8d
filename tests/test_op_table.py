from jitserve_engines.compiler.lowering.ops import all_rules
from tests.op_table import PAGE, current_page, legacy_names


def test_the_table_of_ops_is_current():
    assert PAGE.read_text() == current_page(), "run `make op-table`"


def test_at_least_260_distinct_ops_are_lowered():
    assert len({name.rstrip("_") for name in all_rules()}) >= 260


def test_legacy_names_stand_beside_their_ops():
    assert "reshape2" in legacy_names()["reshape"]
    assert "reduce_mean" in legacy_names()["mean"]
