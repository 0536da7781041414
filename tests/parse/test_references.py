from tflparse import ir
from tflparse.formats.schema import MODEL_FORMATS, load_schema
from tflparse.references import callees, reachable


def test_callees_are_listed_whatever_their_option_is_called():
    for format in MODEL_FORMATS:
        schema = load_schema(format)
        fields = [f for table in schema.tables if table.endswith("Options") for f in schema.fields(table)]
        calling = [name for name in fields if "subgraph" in name or "computation" in name]
        assert "body_subgraph_index" in calling
        for name in calling:
            assert list(callees(ir.Operator("", options={name: 3, "axis": 1}))) == [3], name


def test_a_list_of_callees_may_be_absent():
    assert list(callees(ir.Operator("", options={"branch_subgraph_indices": (2, 1)}))) == [2, 1]
    assert list(callees(ir.Operator("", options={"branch_subgraph_indices": None}))) == []


def test_reachable_ends_in_a_cycle():
    assert reachable([0], {0: [1], 1: [2], 2: [0, 1], 3: [0]}.get) == {0, 1, 2}
