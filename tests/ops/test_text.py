import numpy as np
import pytest

from tests.support.oracle import assert_matches_litert, random_values, rounds
from tflparse import Builder, ExecutionError, LimitError, Limits, ValidationError, serialize
from tflrun import Interpreter, load_model


def strings(*texts):
    return np.array([text.encode() for text in texts], object)


def table_model(keys, values, default, filled=True, key_type=None):
    b = Builder()
    key_name, value_name = ("STRING" if array.dtype == object else "INT64" for array in (keys, values))
    handle = b.tensor([1], "RESOURCE")
    b.operator("HASHTABLE", [], [handle], table_id=7, key_dtype=key_type or key_name, value_dtype=value_name)
    if filled:
        b.operator("HASHTABLE_IMPORT", [handle, keys, values], [])
        b.operator("HASHTABLE_IMPORT", [handle, keys, values[::-1]], [])
    found = b.add("HASHTABLE_FIND", handle, b.input((2, 2), key_name), default, type=value_name)
    b.output(found, b.add("HASHTABLE_SIZE", handle, type="INT64"))
    return b.build()


def test_first_key_and_first_import_win():
    ir = table_model(strings("a", "b", "a"), np.array([1, 2, 3]), np.array([-1]))
    found, size = assert_matches_litert(ir, np.array([[b"b", b"?"], [b"a", b"b"]]))
    assert (found.tolist(), size.tolist()) == ([[2, -1], [1, 2]], [2])


def test_integer_keys_to_strings():
    ir = table_model(np.array([5, 1 << 40]), strings("five", "large"), strings("none"))
    found, _ = assert_matches_litert(ir, np.array([[1 << 40, 0], [5, 5]]))
    assert found.tolist() == [[b"large", b"none"], [b"five", b"five"]]


@pytest.mark.parametrize(("key_type", "value_type"), [("STRING", "INT64"), ("INT64", "STRING")])
def test_tables_match_litert(key_type, value_type):
    for rng in rounds(f"table {key_type}"):
        known, count = random_values(rng, [12], key_type), rng.integers(1, 20)
        values = random_values(rng, [count + 1], value_type)
        ir = table_model(rng.choice(known[:8], count), values[1:], values[:1])
        assert_matches_litert(ir, rng.choice(known, (2, 2)))


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"filled": False}, "before any HASHTABLE_IMPORT"), ({"key_type": "STRING"}, "maps STRING")],
)
def test_misused_table(fault, message):
    model = load_model(table_model(np.array([5]), strings("five"), strings("none"), **fault), backend="numpy")
    with pytest.raises(ExecutionError, match=message):
        model.invoke(np.zeros((2, 2), np.int64))


@pytest.mark.parametrize("type", ["FLOAT32", "UINT8", "STRING"])
def test_hashtable_lookup(type):
    for rng in rounds(f"lookup {type}"):
        keys = np.unique(rng.integers(-9, 9, 8, np.int32))
        values = random_values(rng, (len(keys), *([] if type == "STRING" else [3])), type)
        b = Builder()
        outputs = [b.tensor(type=type), b.tensor(type="UINT8")]
        b.operator("HASHTABLE_LOOKUP", [b.input((12,), "INT32"), keys, values], outputs)
        b.output(*outputs)
        assert_matches_litert(b.build(), rng.integers(-11, 11, 12, np.int32))


def projection(seeds, items, weights, type):
    b = Builder()
    y = b.tensor(type="INT32")
    x = b.input(items.shape, "STRING" if items.dtype == object else items.dtype)
    b.operator("LSH_PROJECTION", [seeds, x, *weights], [y], type=type)
    b.output(y)
    return b.build()


def test_fingerprint_of_each_length():
    """With one item, each output bit is a hash's sign; several test its size too."""
    rng = np.random.default_rng(0)
    for width in [1, 3, 4, 5, 12, 13, 28, 29, 60, 61, 100, 124, 125, 300]:
        items = random_values(rng, (3, width), "UINT8")
        assert_matches_litert(projection(random_values(rng, (2, 32)), items, [], "DENSE"), items)


@pytest.mark.parametrize("item_type", ["INT32", "FLOAT32", "STRING"])
@pytest.mark.parametrize("type", ["DENSE", "SPARSE"])
def test_lsh_projection(type, item_type):
    for rng in rounds(f"lsh {type} {item_type}"):
        items = random_values(rng, rng.integers(1, 7, rng.integers(1, 4)), item_type)
        weights = [random_values(rng, len(items))] * int(rng.integers(2))
        seeds = random_values(rng, (rng.integers(1, 4), rng.integers(1, 30)))
        assert_matches_litert(projection(seeds, items, weights, type), items)


def test_lsh_projection_refuses_over_32_bits():
    with pytest.raises(ValidationError, match="at most 32 bits"):
        load_model(
            projection(np.zeros((1, 33), np.float32), np.zeros(2, np.int32), [], "SPARSE"), backend="numpy"
        )


def skip_gram(**options):
    b = Builder()
    b.output(b.add("SKIP_GRAM", b.input((1,), "STRING"), **options))
    return b.build()


def test_skip_gram():
    for rng in rounds("skip gram"):
        gaps = rng.choice([" ", "  ", "\t", " \n"], rng.integers(1, 9))
        text = "".join(f"w{number}{gap}" for number, gap in enumerate(gaps))
        size, skip, every = rng.integers([1, 0, 0], [5, 4, 2]).tolist()
        ir = skip_gram(ngram_size=size, max_skip_size=skip, include_all_ngrams=bool(every))
        assert_matches_litert(ir, strings(text))


def test_leading_space_does_not_cost_the_first_word():
    (grams,) = load_model(skip_gram(ngram_size=2), backend="numpy").invoke(strings(" a b c"))
    assert grams.tolist() == [b"a b", b"b c"]


def test_exponentially_many_grams_are_refused():
    model = load_model(
        skip_gram(ngram_size=50, max_skip_size=100), backend="numpy", limits=Limits(work=1_000_000)
    )
    with pytest.raises(LimitError):
        model.invoke(strings("a " * 100))


@pytest.mark.parametrize("text", [b"ab\0\0", b"\0a", b""])
def test_a_string_keeps_its_zero_bytes(text):
    b = Builder()
    b.output(x := b.input([], "STRING"), b.add("CUSTOM:Made", x))
    model = load_model(b.build(), custom_ops={"Made": lambda _: text})
    assert [y.item() for y in model.invoke(text)] == [text, text]
    assert model.invoke(np.array(b"ab", "S9"))[0].item() == b"ab"  # that is padding


@pytest.mark.parametrize("text", [b"ab\0\0", b"\0a", b""])
@pytest.mark.parametrize("wrap", [bytes, np.bytes_, np.array, lambda x: np.array(x, object), lambda x: [x]])
def test_the_drop_in_keeps_the_zero_bytes_of_a_string(text, wrap):
    b = Builder()
    b.output(b.input(np.shape(wrap(text)), "STRING"))
    interpreter = Interpreter(model_content=serialize(b.build()))
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, wrap(text))
    assert interpreter.get_tensor(0).item() == text
