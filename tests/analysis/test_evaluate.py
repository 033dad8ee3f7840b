from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from minirt import Builder
from minirt.analysis import Preparation, evaluate_model
from workbench import describe, echo

pytestmark = pytest.mark.usefixtures("in_scratch_folder")
RNG = np.random.default_rng(0)
TRUTH = RNG.integers(0, 4, 200)
SCORES = np.float32(RNG.random((200, 4)) + 0.5 * np.eye(4)[TRUTH])
ACCURACY = np.mean(SCORES.argmax(axis=1) == TRUTH)


def write_folders(names):
    """One sample for each folder, which a model that echoes takes for that folder's position."""
    for name, sample in zip(names, np.eye(len(names), dtype=np.float32), strict=True):
        Path("data", name).mkdir(parents=True)
        np.save(Path("data", name, "sample.npy"), sample)


def test_the_figures_are_those_of_numpy(backend):
    np.savez_compressed("data.npz", x=SCORES, y=TRUTH)
    result = evaluate_model(echo([1, 4]), "data.npz", top=2, backend=backend)
    confusion = np.histogram2d(TRUTH, SCORES.argmax(axis=1), 4)[0]
    assert result.confusion == confusion.tolist()
    assert result.accuracy == ACCURACY
    assert result.top_k_accuracy == np.mean((SCORES.argsort(axis=1)[:, 2:] == TRUTH[:, None]).any(axis=1))
    assert [each.recall for each in result.classes] == list(confusion.diagonal() / confusion.sum(axis=1))
    assert [each.precision for each in result.classes] == list(confusion.diagonal() / confusion.sum(axis=0))


@pytest.mark.parametrize(
    "arrays",
    [
        {"answers": np.eye(4)[TRUTH], "samples": np.asfortranarray(SCORES)},
        {"arr_0": SCORES, "arr_1": np.array(list("abcd"))[TRUTH]},
        {"x_train": SCORES[:5], "y_train": TRUTH[:5], "x_test": SCORES, "y_test": TRUTH[:, None] * 1.0},
    ],
)
def test_the_ways_that_an_npz_is_laid_out(arrays):
    np.savez("data.npz", **arrays)
    assert evaluate_model(echo([1, 4]), "data.npz").accuracy == ACCURACY


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        (["ant", "bee", "cat"], None),
        ([f"{number:02}" for number in range(12)], None),
        ([str(number) for number in range(10)], None),
        (["2", "0", "1"], ["2", "0", "1"]),
        (["Sea_Lion", "tench", "ant"], ["sea lion", "tench, Tinca tinca", "ant"]),
        (["the\N{COMBINING ACUTE ACCENT}", "café"], ["thé", "café"]),
    ],
)
def test_folders_match_classes_by_label_number_or_order(folders, labels):
    write_folders(folders)
    assert evaluate_model(describe(echo([len(folders)]), labels=labels), "data").accuracy == 1


@pytest.mark.parametrize(
    ("folders", "labels", "message"),
    [
        (["a", "b"], None, "2 classes"),
        (["1", "3"], None, "class 3"),
        (["a", "z"], list("abc"), "'z'"),
        (["a", "b"], list("aba"), "tell them apart"),
    ],
)
def test_folders_that_match_no_class_are_refused(folders, labels, message):
    write_folders(folders)
    with pytest.raises(ValueError, match=message):
        evaluate_model(echo([3]), "data", labels=labels)


@pytest.mark.parametrize(("order", "key", "place"), [("alphabetical", str, 2), ("numeric", int, 10)])
def test_numbered_folders_that_sort_two_ways_need_an_order(order, key, place):
    write_folders(sorted(map(str, range(12)), key=key))
    with pytest.raises(ValueError, match="--order alphabetical or --order numeric"):
        evaluate_model(echo([12]), "data")
    result = evaluate_model(echo([12]), "data", order=order)
    assert result.accuracy == 1
    assert f"'10' is {place}," in result.notes[0]


def test_an_option_that_no_sample_takes_is_refused():
    write_folders(["a", "b"])
    with pytest.raises(ValueError, match="--hop would have no effect"):
        evaluate_model(echo([2]), "data", Preparation(hop=2))


def test_one_score_is_the_probability_of_class_one():
    np.savez("data.npz", x=[0.1, 0.9, 0.6], y=[0, 1, 0])
    assert evaluate_model(echo([1, 1]), "data.npz").confusion == [[1, 1], [0, 1]]


def summing_model(kind):
    """Its scores are the sum of all its inputs so far, kept as a layer's state or in a resource variable."""
    b = Builder()
    x = b.input([1, 3])
    if kind == "layer":
        identity, bias = np.eye(3, dtype=np.float32), np.zeros(3, np.float32)
        total = b.op("RNN", x, identity, identity, bias, b.variable([1, 3]))
    else:
        start = b.subgraph()
        start.assign_variable(start.var_handle(shared_name="sum"), np.zeros((1, 3), np.float32))
        b.call_once(init_subgraph_index=start)
        handle = b.var_handle(shared_name="sum")
        total = b.add(b.read_variable(handle, dtype=np.float32, shape=[1, 3]), x)
        b.assign_variable(handle, total)
    b.output(total)
    return b.build()


@pytest.mark.parametrize("kind", ["layer", "resource"])
def test_state_is_reset_between_samples(kind, backend):
    np.savez("data.npz", x=np.diag([9.0, 3, 1]), y=[0, 1, 2])
    assert evaluate_model(summing_model(kind), "data.npz", backend=backend).accuracy == 1


def test_unreadable_files_are_named_and_the_rest_still_run():
    b = Builder()
    b.output(b.mean(b.input([1, 4, 4, 3]), [1, 2]))
    for name in ("red", "lime", "blue"):
        Path("data", name, "deeper").mkdir(parents=True)
        Image.new("RGB", (5, 5), name).save(Path("data", name, "deeper", "good.png"))
    for name in ("broken.png", ".DS_Store"):
        Path("data", "red", name).write_text("not a picture")
    labels = ["red", "lime", "blue"]
    result = evaluate_model(b.build(), "data", Preparation(pixel_range=(0, 1)), labels=labels)
    assert (result.samples, result.accuracy) == (3, 1)
    assert [Path(entry.sample).name for entry in result.unreadable] == ["broken.png"]
    with pytest.raises(ValueError, match="--range"):
        evaluate_model(b.build(), "data", labels=labels)


def test_a_stray_file_of_another_kind_is_only_unreadable():
    write_folders(["a", "b"])
    Path("data", "a", "README.md").write_text("Two classes")
    Path("data", "b", "sound.wav").write_text("RIFF")
    Image.new("L", (2, 2)).save(Path("data", "b", "picture.png"))
    result = evaluate_model(echo([2]), "data")
    assert (result.correct, len(result.unreadable)) == (2, 3)


def test_bytes_shaped_like_pictures_are_pixels():
    def classifier(*typing):
        b = Builder()
        b.output(b.reshape(b.input([1, 2, 2], *typing), [1, 4]))
        return b.build()

    np.savez("data.npz", x=np.uint8([[[100, 200], [0, 0]]]), y=[1])
    assert evaluate_model(classifier(np.int8, "x", (1 / 255, -128)), "data.npz").accuracy == 1
    with pytest.raises(ValueError, match="--range"):
        evaluate_model(classifier(), "data.npz")


def test_an_executor_is_never_given_more_than_is_allowed():
    np.savez("data.npz", x=SCORES, y=TRUTH)
    submitted, ahead = [], []

    class Counting(ThreadPoolExecutor):
        def submit(self, *task):
            submitted.append(task)
            return super().submit(*task)

    def report(done, total):
        ahead.append(len(submitted) - len(ahead))

    with Counting(2) as executor:
        result = evaluate_model(echo([1, 4]), "data.npz", executor=executor, jobs=2, progress=report)
    assert result == evaluate_model(echo([1, 4]), "data.npz")
    assert max(ahead) == 4


def test_a_dask_cluster_gives_the_same_result():
    distributed = pytest.importorskip("distributed")
    np.savez("data.npz", x=SCORES, y=TRUTH)
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with (
        distributed.LocalCluster(n_workers=2, processes=False, protocol="tcp", **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        result = evaluate_model(echo([1, 4]), "data.npz", executor=client.get_executor())
    assert result == evaluate_model(echo([1, 4]), "data.npz")
