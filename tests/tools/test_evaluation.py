import csv
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tflparse
from tests.support.corpus import FIXTURES
from tests.support.feeding import FLOAT_DIGITS, INT8_DIGITS, identity, npy, npy_header, picture, saved
from tests.support.platforms import HAS_LINKS
from tflparse import ExecutionError, InputError
from tflrun import evaluate, load_model
from tflrun.tools.evaluation.datasets import Sample
from tflrun.tools.evaluation.executors import spread
from tflrun.tools.evaluation.scoring import Job
from tflrun.tools.io.inputs.preparation import Preparation

DIGITS = FIXTURES / "digits_test.npz"
X, Y = (np.load(DIGITS)[key] for key in "xy")
PIXELS = np.rint(X * 255).astype(np.uint8)
NAMES = (FIXTURES / "digits_labels.txt").read_text().split()
SCORES = np.float32([[0.7, 0.2, 0.1], [0.5, 0.3, 0.2], [0.5, 0.3, 0.2], [0, 0.5, 0.5]])
TRUTH = [0, 1, 2, 1]


def loaded(model):
    return load_model(model, backend="numpy")


ECHO = loaded(identity([1, 3]))


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_figures(tmp_path):
    builder = tflparse.Builder()
    builder.output(builder.add("MUL", builder.input([1, 3]), np.float32([1, 2, 1])))
    result = evaluate(
        ECHO, SCORES, TRUTH, top=2, against=loaded(builder.build()), predictions=tmp_path / "p.npy"
    )
    assert (result.samples, result.top1, result.topk, result.agreement, result.other_top1) == (
        4,
        0.5,
        0.75,
        0.5,
        0.75,
    )
    assert result.confusion.tolist() == [[1, 0, 0], [1, 1, 0], [1, 0, 0]]
    assert np.load(tmp_path / "p.npy").tolist() == [0, 0, 0, 1]
    evaluate(ECHO, SCORES, predictions=tmp_path / "p.npz")
    with np.load(tmp_path / "p.npz") as archive:
        assert archive["predictions"].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("row", [[0, 0, 0], [1, 0, 1], [np.nan, 1, 0]])
def test_a_row_without_one_true_class_is_not_class_0(row):
    result = evaluate(ECHO, SCORES[:2], np.array([row, [0.1, 0.8, 0.1]]))
    assert (result.samples, result.top1, result.problems[0][0]) == (1, 0, "0")


def test_true_classes_may_come_from_an_iterator_and_have_gaps():
    result = evaluate(ECHO, SCORES, iter([0, None, 2, 1]))
    assert (result.samples, result.top1) == (3, 2 / 3)


def test_without_true_classes_there_is_no_accuracy():
    result = evaluate(ECHO, SCORES, against=ECHO)
    assert (result.top1, result.topk, result.agreement) == (None, None, 1)


def test_a_lone_score_is_the_chance_of_class_1():
    assert evaluate(loaded(identity([1, 1])), np.float32([0.2, 0.9, 0.6]), [0, 1, 0]).confusion.tolist() == [
        [1, 1],
        [0, 1],
    ]


STACKS = {
    "compressed": {"x": X, "y": Y},
    "by input name": {"labels": Y, "image": X, "other": Y},
    "numbered": {"arr_0": X, "arr_1": Y},
    "keras": {"x_train": X[:5], "y_train": Y[:5], "x_test": PIXELS[..., 0], "y_test": Y[:, None]},
    "fortran": {"x": np.asfortranarray(X), "y": Y},
    "big-endian": {"x": X.astype(">f8"), "y": Y.astype(">i2")},
    "flat and one-hot": {"x": X.reshape(-1, 64), "y": np.eye(10)[Y]},
    "batched and named": {"x": X[:, None], "y": np.array(NAMES)[Y]},
}


@pytest.mark.parametrize("kind", STACKS)
def test_every_stack_gives_the_same_accuracy(tmp_path, kind):
    np.savez_compressed(tmp_path / "set.npz", **STACKS[kind])
    result = evaluate(loaded(FLOAT_DIGITS), tmp_path / "set.npz")
    assert (result.samples, np.trace(result.confusion)) == (300, 296)


def test_integers_for_the_first_model_are_dequantised_for_the_second():
    model = loaded(INT8_DIGITS)
    scale, zero_point, _ = model.inputs[0].quantization
    result = evaluate(
        model, (np.rint(X / scale) + zero_point).astype(np.int8), Y, against=loaded(FLOAT_DIGITS)
    )
    assert (result.top1, result.other_top1) == (296 / 300, 296 / 300)


def test_several_inputs(tmp_path):
    builder = tflparse.Builder()
    builder.output(builder.add("SUB", builder.input([1, 3], name="a"), builder.input([1, 3], name="b")))
    model = loaded(builder.build())
    np.savez(tmp_path / "set.npz", b=-SCORES, a=0 * SCORES, y=TRUTH)
    assert (
        evaluate(model, tmp_path / "set.npz").top1
        == evaluate(model, {"b": -SCORES, "a": 0 * SCORES}, TRUTH).top1
        == 0.5
    )
    with pytest.raises(InputError, match="no samples for input #1 'b'"):
        evaluate(model, SCORES)


def test_the_second_model_may_take_its_inputs_in_another_order():
    def difference(*names):
        builder = tflparse.Builder()
        inputs = {name: builder.input([1, 3], name=name) for name in names}
        builder.output(builder.add("SUB", inputs["a"], inputs["b"]))
        return loaded(builder.build())

    data = {"a": SCORES, "b": 0 * SCORES}
    assert evaluate(difference("a", "b"), data, against=difference("b", "a")).agreement == 1


def test_whole_numbers_for_a_float_model_are_quantised_for_the_second():
    def above_five(type, five, **scale):
        builder = tflparse.Builder()
        builder.output(
            builder.add(
                "ADD", builder.input([1, 2], type, **scale), builder.constant([0, five], type, **scale)
            )
        )
        return loaded(builder.build())

    result = evaluate(
        above_five("FLOAT32", 5), [[4, 0], [8, 0]], [1, 0], against=above_five("INT8", 10, scale=0.5)
    )
    assert (result.top1, result.other_top1) == (1, 1)


def write_folders(root, names, count=40):
    for number, (pixels, truth) in enumerate(zip(PIXELS[:count], Y, strict=False)):
        (root / names[truth]).mkdir(parents=True, exist_ok=True)
        (root / names[truth] / f"{number}.png").write_bytes(picture(pixels[..., 0]))
    return root


@pytest.mark.parametrize("names", [NAMES, [name.title() for name in NAMES], "0123456789", "abcdefghij"])
def test_folders_go_by_label_number_or_order(tmp_path, names):
    model = loaded(INT8_DIGITS)
    result = evaluate(model, write_folders(tmp_path, names, 80))
    np.testing.assert_array_equal(result.confusion, evaluate(model, X[:80], Y[:80]).confusion)
    assert any("sorted order" in note for note in result.notes) == (names[0] == "a")


def test_a_misspelt_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="'sixx' is neither"):
        evaluate(
            loaded(INT8_DIGITS), write_folders(tmp_path, [name.replace("six", "sixx") for name in NAMES])
        )


def test_unreadable_files_do_not_lose_the_rest(tmp_path):
    root = write_folders(tmp_path / "set", NAMES)
    (root / "six" / "cut.png").write_bytes(picture(PIXELS[0, ..., 0])[:60])
    if HAS_LINKS:
        (root / "six" / "gone.png").symlink_to("absent")
        (root / "six" / "loop").symlink_to(root)
    else:
        (root / "six" / "gone.png").touch()
    for litter in ("six/.DS_Store", "six/Thumbs.db", "README.txt"):
        (root / litter).write_bytes(b"litter")
    result = evaluate(loaded(INT8_DIGITS), root, predictions=tmp_path / "p.csv")
    assert (result.samples, result.skipped) == (40, 2)
    assert [sample for sample, _ in result.problems] == ["six/cut.png", "six/gone.png"]
    assert [
        (row["sample"], row["problem"]) for row in rows_of(tmp_path / "p.csv") if not row["prediction"]
    ] == result.problems


def test_bad_rows_do_not_lose_the_rest(tmp_path):
    scores = SCORES.copy()
    scores[0] = np.nan
    (tmp_path / "x.npy").write_bytes(npy(scores)[:-1])
    result = evaluate(ECHO, tmp_path / "x.npy", [0, 7, 0, 0])
    assert (result.samples, result.skipped, result.top1) == (1, 3, 1)
    for (_, cause), words in zip(result.problems, ["NaN", "true class is 7", "has 3 of 4 rows"], strict=True):
        assert words in cause


@pytest.mark.parametrize(
    ("data", "truth", "cause"),
    [
        (npy(SCORES), [0, 1], "has 4 rows, and the list of true classes has 2"),
        (npy(SCORES[:0]), None, "holds no samples"),
        (npy(SCORES[:, :2]), None, "no sample could be evaluated; sample 0"),
        (npy_header((1 << 50, 3)), None, "truncated"),
        (npy(SCORES.astype(object), allow_pickle=True), None, "pickled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_useless_data_set_is_refused_and_nothing_is_written(tmp_path, data, truth, cause):
    (tmp_path / "x.npy").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        evaluate(ECHO, tmp_path / "x.npy", truth, predictions=tmp_path / "p.csv")
    assert os.listdir(tmp_path) == ["x.npy"]


def test_saved_cells_stay_text(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "=1+1.npy").write_bytes(npy(SCORES[0]))
    (tmp_path / "labels.txt").write_text('@SUM(A1), "x"\nb\nc\n')
    evaluate(ECHO, tmp_path / "set", labels=tmp_path / "labels.txt", predictions=tmp_path / "p.csv")
    [row] = rows_of(tmp_path / "p.csv")
    assert (row["sample"], row["label"]) == ("'=1+1.npy", '\'@SUM(A1), "x"')


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_each_sample_starts_from_the_initial_state(backend):
    builder = tflparse.Builder()
    eye, state = np.eye(3, dtype=np.float32), builder.variable([1, 3])
    builder.output(builder.add("RNN", builder.input([1, 3]), eye, eye, np.zeros(3, np.float32), state))
    model = load_model(builder.build(), backend=backend)
    model.invoke(np.float32([[0, 50, 0]]))
    assert evaluate(model, np.float32([[9, 0, 0], [0, 0, 1], [1, 0, 0]]), [0, 2, 0]).top1 == 1
    assert model.invoke(np.zeros((1, 3), np.float32))[0].tolist() == [[0, 50, 0]]


def test_one_job_two_jobs_and_a_cluster_predict_the_same(tmp_path):
    distributed = pytest.importorskip("distributed")
    root = write_folders(tmp_path / "set", NAMES, 150)
    (root / "six" / "bad.png").write_bytes(b"")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path,
    ) as cluster:
        for data, count in ((DIGITS, 300), (root, 151)):
            files = []
            for workers in ({}, {"jobs": 2}, {"scheduler": cluster.scheduler_address}):
                result = evaluate(
                    FLOAT_DIGITS, data, against=INT8_DIGITS, predictions=tmp_path / "p.csv", **workers
                )
                assert result.backend != "auto"
                files.append(rows_of(tmp_path / "p.csv"))
            assert files[0] == files[1] == files[2] and len(files[0]) == count


@pytest.mark.parametrize(
    ("workers_have_it", "message"),
    [
        (True, "the scheduler at tcp.* needs the same tflrun"),
        (False, "its workers and its scheduler all need"),
    ],
)
def test_a_cluster_without_tflrun_is_explained(tmp_path, workers_have_it, message):
    pytest.importorskip("distributed")
    script = f"""import sys, distributed
sys.modules["tflrun"] = sys.modules["tflparse"] = None
with distributed.LocalCluster(
    n_workers=1, processes={workers_have_it}, protocol="tcp", host="127.0.0.1", scheduler_port=0,
    dashboard_address=None, scheduler_kwargs=dict(dashboard_address="127.0.0.1:0"), local_directory=".",
) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, text=True, **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        with pytest.raises(ExecutionError, match=message):
            evaluate(ECHO, SCORES, scheduler=address)


def test_predictions_never_replace_what_is_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", SCORES)
    np.save("y.npy", np.zeros(len(SCORES), int))
    (tmp_path / "names.csv").write_text("a\nb\nc\n")
    model = load_model(saved(ECHO.ir, "model"), backend="numpy")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    victims = {"x.npy": "data set", "y.npy": "true classes", "names.csv": "labels", "model": "model"}
    for data in ("x.npy", {"x": tmp_path / "x.npy"}, np.load("x.npy", mmap_mode="r")):
        for victim, role in victims.items():
            with pytest.raises(InputError, match=f"the predictions would replace the {role}"):
                evaluate(model, data, "y.npy", labels="names.csv", predictions=victim)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_custom_operators_that_cannot_travel_are_refused():
    model = load_model(ECHO.ir, backend="numpy", custom_ops={"Same": lambda x: x})
    with pytest.raises(InputError, match="must be importable"):
        evaluate(model, SCORES, jobs=2)


class Forgetful(ThreadPoolExecutor):
    """Each task goes to a worker that has just joined."""

    def submit(self, task):
        with ThreadPoolExecutor(1) as fresh:
            return fresh.submit(task)


def test_a_worker_that_joins_late_is_sent_the_model():
    job = Job([(ECHO.ir, {})], None, None, 1, Preparation())
    samples = [Sample(str(number), rows=[np.eye(3)[number % 3]]) for number in range(500)]
    assert [made.best for made in spread(job, samples, Forgetful(), 1)] == [
        [number % 3] for number in range(500)
    ]


@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez_compressed, "x.npz")])
def test_memory_stays_flat_at_ten_times_the_samples(tmp_path, save, name):
    model = loaded(identity([1, 200]))
    peaks = []
    for count in (200, 200, 2000):  # the first pays for imports
        save(tmp_path / name, np.random.default_rng(0).random((count, 200), np.float32))
        tracemalloc.start()
        try:
            assert evaluate(model, tmp_path / name, predictions=tmp_path / "p.csv").samples == count
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1], peaks
