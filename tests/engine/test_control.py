import copy
import pickle
from unittest import mock

import numpy as np
import pytest

from tests.support import hostile
from tests.support.control import assign, handle, initialize, read
from tests.support.oracle import assert_calls_match_litert, rounds
from tflparse import Builder, ExecutionError, InputError, ValidationError
from tflrun import check_model, load_model
from tflrun.engine import runtime

BACKENDS = ["numpy", "native"]


def unary(b, name, shape, type="FLOAT32"):
    branch = b.subgraph()
    branch.output(branch.add(name, branch.input(shape, type), shape=shape))
    return branch.index


def loop(shape, type="FLOAT32", grows=False):
    """Doubles its operand, in value or in length, as many times as the counter says."""
    b = Builder()
    condition, body = b.subgraph(), b.subgraph()
    condition.output(condition.add("GREATER", condition.input([1], "INT32"), [0], type="BOOL", shape=[1]))
    condition.input(shape, type)
    count, x = body.input([1], "INT32"), body.input(shape, type)
    body.output(
        body.add("SUB", count, [1], shape=[1]),
        body.add("CONCATENATION" if grows else "ADD", x, x, shape=shape),
    )
    outputs = [b.tensor([1], "INT32"), b.tensor(shape, type)]
    inputs = [b.input([1], "INT32"), b.input(shape, type)]
    b.operator("WHILE", inputs, outputs, cond_subgraph_index=condition.index, body_subgraph_index=body.index)
    b.output(*outputs)
    return b.build()


def accumulator(shape=(2,), type="FLOAT32", update="ADD"):
    """Two signatures share a variable that starts as ones: one updates it, the other reads it."""
    b = Builder()
    start, peek = b.subgraph(), b.subgraph()
    assign(start, "total", np.ones(shape, type.lower()))
    for graph in (b, peek):
        graph.operator("CALL_ONCE", [], [], init_subgraph_index=start.index)
    x, total = b.input(shape, type), handle(b, "total")
    updated = b.add(update, b.add("READ_VARIABLE", total, type=type, shape=shape), x, shape=shape)
    b.operator("ASSIGN_VARIABLE", [total, updated], [])
    b.output(updated)
    seen = read(peek, "total", shape, type)
    peek.output(seen)
    b.signature("update", {"x": x}, {"total": updated})
    peek.signature("peek", {}, {"total": seen})
    return b.build()


@pytest.mark.parametrize("type", ["FLOAT32", "INT32", "INT64"])
def test_control_flow_matches_litert(type):
    for rng in rounds(f"control {type}"):
        shape = rng.integers(1, 5, rng.integers(1, 4)).tolist()
        values = [rng.integers(-99, 99, shape).astype(type.lower()) for _ in range(3)]
        counts = rng.integers(0, 5, (3, 1)).astype(np.int32)
        assert_calls_match_litert(loop(shape, type), list(zip(counts, values, strict=True)))
        assert_calls_match_litert(loop(shape, type, grows=True), [(counts[0], values[0])])
        assert_calls_match_litert(accumulator(shape, type), [[value] for value in values])

        b = Builder()
        branches = {
            "then_subgraph_index": unary(b, "NEG", shape, type),
            "else_subgraph_index": unary(b, "ZEROS_LIKE", shape, type),
        }
        b.output(b.add("IF", b.input([1], "BOOL"), b.input(shape, type), type=type, shape=shape, **branches))
        assert_calls_match_litert(b.build(), list(zip(counts % 2 == 0, values, strict=True)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_has_a_static_shape_only_if_its_body_keeps_it(backend):
    steady, growing = (load_model(loop([1], grows=grows), backend=backend) for grows in (False, True))
    assert steady.infer_shapes((1,), (3,))[steady.outputs[1].index] == (3,)
    assert steady.invoke([4], [1, 2, 3])[1].tolist() == [16, 32, 48]
    assert growing.infer_shapes()[growing.outputs[1].index] is None
    assert growing.invoke([7], [5])[1].tolist() == [5] * 128


@pytest.mark.parametrize(("index", "want"), [(0, -3), (1, 9), (2, 9), (-1, 9)])
def test_case_takes_the_last_branch_for_an_index_out_of_range(index, want):
    b = Builder()
    branches = [unary(b, "NEG", [1]), unary(b, "SQUARE", [1])]
    b.output(
        b.add(
            "STABLEHLO_CASE",
            b.input([], "INT32"),
            b.input([1]),
            type="FLOAT32",
            branch_subgraph_indices=branches,
        )
    )
    assert load_model(b.build()).invoke(index, [3])[0].item() == want


def test_a_call_checks_its_subgraph():
    def model(type, subgraph=None):
        b = Builder()
        b.output(b.add("CALL", b.input([1], type), subgraph=subgraph or unary(b, "NEG", [1])))
        return load_model(b.build())

    assert model("FLOAT32").invoke([2])[0].item() == -2
    with pytest.raises(ValidationError, match=r"CALL.*FLOAT32.*INT32"):
        model("INT32")
    with pytest.raises(ValidationError, match="no subgraph 7"):
        model("FLOAT32", 7)


@pytest.mark.parametrize("backend", BACKENDS)
def test_state_is_shared_read_set_and_reset(backend):
    model = load_model(accumulator(), backend=backend)

    def step():
        return model.invoke(np.array([1, 2], np.float32))[0].tolist()

    assert model.state["total"].tolist() == [1, 1]
    assert [step(), step()] == [[2, 3], [3, 5]]
    assert model.signatures["peek"].invoke()["total"].tolist() == [3, 5]
    saved = model.state
    for restored in (saved, copy.deepcopy(saved), dict(saved)):
        assert [step(), step()] == [[4, 7], [5, 9]]
        model.state = restored
    assert pickle.loads(pickle.dumps(model)).invoke([0, 0])[0].tolist() == [3, 5]
    model.reset()
    assert step() == [2, 3]
    model.reset()
    model.state["total"] = [10, 20]
    assert step() == [11, 22]
    with pytest.raises(InputError, match=r"shape \[2\], not \[3\]"):
        model.state["total"] = [1, 2, 3]
    with pytest.raises(InputError, match="no variable 'sum'"):
        model.state = {"sum": [1, 2]}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_variable_may_change_shape(backend):
    model = load_model(accumulator(update="CONCATENATION"), backend=backend)
    assert [model.invoke([n, n])[0].tolist() for n in (2, 3)] == [[1, 1, 2, 2], [1, 1, 2, 2, 3, 3]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_reading_a_variable_that_was_never_assigned_fails(backend):
    ir = accumulator()
    ir.subgraphs[1].operators.pop()
    with pytest.raises(ExecutionError, match="'total' is read before it is assigned"):
        load_model(ir, backend=backend).invoke([1, 2])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_model_without_outputs_runs_once_for_each_call(backend):
    ir = accumulator()
    ir.subgraphs[0].outputs, ir.signatures = (), []
    model = load_model(ir, backend=backend)
    for _ in range(4):
        model.invoke(np.ones(2, np.float32))
    assert model.state["total"].tolist() == [5, 5]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_variable_can_be_set_before_the_model_first_assigns_it(backend):
    ir = accumulator()
    ir.subgraphs[1].operators.pop()
    model = load_model(ir, backend=backend)
    assert "total" not in model.state
    model.state["total"] = [10, 20]
    assert model.invoke([1, 2])[0].tolist() == [11, 22]
    saved = model.state
    model.reset()
    for receiver in (model, load_model(ir, backend=backend)):
        receiver.state = saved
        assert receiver.invoke([1, 2])[0].tolist() == [12, 24]


def test_state_that_is_set_outlasts_the_initializer_of_a_dynamic_model():
    ir = accumulator()
    b = Builder()
    b.output(b.add("RESHAPE", b.input([-1]), [-1, 4]))
    (main,) = b.build().subgraphs
    main.tensors[1].buffer = len(ir.buffers)
    ir.buffers.append(np.array([-1, 4], np.int32).tobytes())
    main.operators.insert(0, ir.subgraphs[0].operators[0])
    ir.subgraphs[0], ir.signatures = main, []
    model = load_model(ir)
    model.state["total"] = [10, 20]
    model.invoke(np.zeros(8))
    assert model.state["total"].tolist() == [10, 20]


def summing(b):
    x, total = b.input([-1, 2]), b.variable([1, 2], name="sum")
    b.operator("ADD", [x, total], [total])
    b.output(b.add("NEG", total))
    return x, total


def test_a_called_subgraph_has_its_variables_from_the_start():
    b = Builder()
    called = b.subgraph()
    summing(called)
    b.output(b.add("CALL", b.input([1, 2]), subgraph=called.index))
    model = load_model(b.build())
    model.state["sum"] = [[1, 2]]
    assert model.invoke([[1, 1]])[0].tolist() == [[-2, -3]]


def test_a_variable_that_was_fed_in_another_shape_is_explained():
    b = Builder()
    inputs = summing(b)
    ir = b.build()
    ir.subgraphs[0].inputs = inputs
    model = load_model(ir)
    assert model.invoke(np.ones((3, 2)), np.ones((3, 2)))[0].tolist() == [[-2, -2]] * 3
    with pytest.raises(InputError, match=r"'sum' was given shape \[3, 2\]"):
        model.invoke([[1, 1]])
    model.reset()
    assert model.invoke([[1, 1]])[0].tolist() == [[-1, -1]]


def test_asking_about_other_shapes_leaves_a_variable_its_own():
    model = load_model(accumulator(shape=(1, 2)))
    model.infer_shapes((3, 2))
    assert model.infer_shapes()["total"] == (1, 2)
    with pytest.raises(InputError, match=r"shape \[1, 2\], not \[3, 2\]"):
        model.state["total"] = np.ones((3, 2))


@pytest.mark.parametrize("backend", BACKENDS)
def test_preparing_writes_no_state(backend):
    model = load_model(accumulator(shape=(1, 2)), backend=backend)
    parts = vars(model.runtime.state).items()
    before = copy.deepcopy({name: x for name, x in parts if name not in ("_hold", "lock")})
    model.infer_shapes((3, 2))
    model.warm_up({model.inputs[0].index: (4, 2)}, traced=False)
    assert before.items() <= vars(model.runtime.state).items() and before["variables"] == {}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_signature_follows_a_variable_that_another_has_reshaped(backend):
    model = load_model(accumulator(shape=(1, 2)), backend=backend)
    peek, one = model.signatures["peek"].invoke, np.ones((1, 2), np.float32)
    for _ in range(2):
        assert [model.invoke(one)[0].tolist(), peek()[0].tolist()] == [[[2, 2]]] * 2
        assert [model.invoke(np.ones((3, 2)))[0].tolist(), peek()[0].tolist()] == [[[3, 3]] * 3] * 2
        assert model.invoke(one)[0].tolist() == [[4, 4]] * 3
        model.state = model.state
        model.reset()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_variable_may_get_a_shape_that_the_data_decides(backend):
    b = Builder()
    initialize(b, v=[1.0])
    assign(b, "v", b.add("SLICE", [1.0, 2.0, 3.0], [0], b.input([1], "INT32")))
    b.output(b.add("NEG", read(b, "v")))
    model = load_model(b.build(), backend=backend)
    assert [model.invoke([n])[0].tolist() for n in (2, 1)] == [[-1, -2], [-1]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_variable_passed_through_a_branch_keeps_the_value_that_it_had(backend):
    b = Builder()
    total, same = b.variable([1]), b.subgraph()
    same.output(same.input([1]))
    b.output(b.add("IF", [True], total, like=total, then_subgraph_index=1, else_subgraph_index=1))
    b.operator("ADD", [total, [1.0]], [total])
    model = load_model(b.build(), backend=backend)
    assert [model.invoke()[0] for _ in range(3)] == [0, 1, 2]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("call", [hostile.call, hostile.branch])
def test_a_variable_that_a_callee_gives_keeps_the_value_that_it_had(backend, call):
    b = Builder()
    body, x = b.subgraph(), b.input([1])
    body.operator("ADD", [total := body.variable([1]), body.input([1])], [total])
    body.output(total)
    b.output(call(b, x, body.index), call(b, x, body.index))
    model = load_model(b.build(), backend=backend)
    assert [model.invoke([1]) for _ in range(2)] == [(1, 2), (3, 4)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("late", [False, True])
def test_a_call_may_suit_only_the_shape_that_a_variable_has_now(backend, late):
    b = Builder()
    join, body = b.subgraph(), b.subgraph()
    assign(b, "v", b.input([-1, 2]))
    body.output(body.add("CONCATENATION", read(body, "v"), body.input([-1, 2]), axis=1))
    x = join.input([-1, 2])
    x = join.add("CUSTOM:Same", x) if late else x
    join.output(y := join.add("CALL", x, subgraph=body.index))
    join.signature("join", {}, {"y": y})
    model = load_model(b.build(), backend=backend, custom_ops={"Same": lambda x: x})
    for rows in (1, 3, 1):
        model.invoke(np.ones((rows, 2)))
        assert model.signatures["join"].invoke(np.zeros((rows, 2)))[0].tolist() == [[1, 1, 0, 0]] * rows


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_loop_whose_shapes_change_may_reshape_a_variable(backend):
    ir = hostile.loop(lambda b, x: (assign(b, "v", x), b.add("CONCATENATION", x, x))[1], rounds=3)
    b = Builder()
    b.output(read(b, "v"))
    (main, *_), (reader,) = ir.subgraphs, b.build().subgraphs
    first = len(main.tensors)
    for operator in reader.operators:
        operator.inputs, operator.outputs = (
            tuple(first + x for x in side) for side in (operator.inputs, operator.outputs)
        )
    main.tensors += reader.tensors
    main.operators += reader.operators
    main.outputs = (first + reader.outputs[0],)
    model = load_model(ir, backend=backend)
    for _ in range(2):
        assert model.invoke([5])[0].tolist() == [5] * 4
        model.reset()


def test_a_variable_that_a_call_has_reshaped_is_restored_in_another_model():
    model = load_model(accumulator(shape=(1, 2)), backend="numpy")
    model.invoke(np.ones((3, 2)))
    for saved in (model.state, pickle.loads(pickle.dumps(model.state))):
        other = load_model(model.ir, backend="numpy")
        other.state = saved
        assert other.invoke([[1, 1]])[0].tolist() == [[3, 3]] * 3
    with pytest.raises(InputError, match=r"shape \[2\], not \[4\]"):
        load_model(accumulator()).state = load_model(accumulator(shape=(4,))).state


def test_a_variable_that_only_a_late_call_assigns_is_restored_after_a_reset():
    b = Builder()
    body = b.subgraph()
    assign(body, "v", body.input([1]))
    b.operator("CALL", [b.add("CUSTOM:Same", b.input([1]))], [], subgraph=body.index)
    model = load_model(b.build(), custom_ops={"Same": lambda x: x})
    model.invoke([3])
    saved = model.state
    model.reset()
    model.state = saved
    assert model.state["v"] == 3


def test_a_chain_of_variables_is_prepared_only_a_few_times():
    b = Builder()
    value = b.input([1])
    for name in map(str, range(30)):
        assign(b, name, value)
        value = read(b, name)
    b.output(value)
    with mock.patch.object(runtime, "prepare_graph", wraps=runtime.prepare_graph) as prepare:
        assert load_model(b.build(), backend="numpy").invoke([7])[0] == 7
    assert prepare.call_count <= 5


def test_a_trace_has_both_values_of_an_input_that_a_constant_overwrites():
    b = Builder()
    b.operator("NEG", [[7.0]], [x := b.input([1])])
    b.output(x)
    assert [y.item() for y in load_model(b.build()).trace([1]).history(x)] == [1, -7]


def test_check_and_loading_agree_on_a_variable_that_starts_in_an_unsuitable_shape():
    ir = accumulator(shape=(2, 2), update="CONCATENATION")
    start = ir.subgraphs[1]
    start.tensors[start.operators[-1].inputs[1]].shape = (4,)
    with pytest.raises(ValidationError, match="CONCATENATION"):
        load_model(ir)
    assert not check_model(ir).ok


def with_two_variables():
    initialize(b := Builder(), wide=np.ones((1, 2), np.float32), narrow=[1.0])
    return b


def test_a_reshaped_variable_leaves_the_others_their_shapes():
    b = with_two_variables()
    assign(b, "wide", b.input([-1, 2]))
    b.output(narrow := read(b, "narrow"), wide := read(b, "wide"))
    model = load_model(b.build())
    for _ in range(2):
        shapes = model.infer_shapes((3, 2))
        assert (shapes[narrow], shapes[wide]) == ((1,), None)
        assert model.invoke(np.ones((3, 2)))[1].shape == (3, 2)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["IF", "WHILE"])
def test_a_handle_that_is_passed_to_a_subgraph_keeps_the_shapes_static(name, backend):
    b = with_two_variables()
    body, condition = b.subgraph(), b.subgraph()
    passed, goes_on = body.input([], "RESOURCE"), body.input([1], "BOOL")
    doubled = body.add("MUL", body.add("READ_VARIABLE", passed, type="FLOAT32"), [2.0])
    body.operator("ASSIGN_VARIABLE", [passed, doubled], [])
    body.output(passed, body.add("LOGICAL_NOT", goes_on))
    condition.input([], "RESOURCE")
    condition.output(condition.input([1], "BOOL"))
    operands, results = (
        [handle(b, "narrow"), b.input([1], "BOOL")],
        [b.tensor([], "RESOURCE"), b.tensor([1], "BOOL")],
    )
    if name == "IF":
        b.operator(
            name, [[True], *operands], results, then_subgraph_index=body.index, else_subgraph_index=body.index
        )
    else:
        b.operator(
            name, operands, results, body_subgraph_index=body.index, cond_subgraph_index=condition.index
        )
    b.output(y := b.add("ADD", read(b, "wide"), read(b, "narrow")))
    model = load_model(b.build(), backend=backend)
    assert model.infer_shapes()[y] == (1, 2)
    assert [model.invoke([True])[0].tolist() for _ in range(2)] == [[[3, 3]], [[5, 5]]]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("through", [None, hostile.call, hostile.branch])
def test_an_initialiser_waits_for_the_operators_before_it(backend, through):
    b = Builder()
    x = b.input([1])
    if through:
        callee = b.subgraph()
        assign(callee, "v", given := callee.input([1]))
        callee.output(callee.add("NEG", given))
        b.output(through(b, x, callee.index))
    else:
        assign(b, "v", x)
    initialize(b, v=np.float32([7]))
    b.output(read(b, "v", [1]))
    calls = [[np.float32([value])] for value in (1, 2, 3)]
    model = load_model(b.build(), backend=backend)
    assert [model.invoke(*inputs)[-1] for inputs in calls] == [7, 2, 3]
    if through is not hostile.call:  # LiteRT wants a composite to have a name
        assert_calls_match_litert(b.build(), calls)
