from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import camshaft

SPEC = "dataset: {segment: {root_dir: data}}"
SIZE = (8, 8)


def write_model(workspace, side, body, classes, **constants):
    """With TAO's five outputs, of which the first four are not the answer."""
    inputs = f"float[N, 3, {side}, {side}] input0, float[N, 3, {side}, {side}] input1"
    names = [*(f"output{n}" for n in range(4)), "output_final"]
    outputs = ", ".join(f"float[N, {classes}, {side}, {side}] {name}" for name in names)
    others = "  ".join(f"{name} = Neg(output_final)" for name in names[:4])
    workspace.write_graph(f"({inputs}) => ({outputs}) {{{body}  {others}}}", **constants)
    workspace.write_spec("visual_changenet", SPEC)


def write_differ(workspace, side=8):
    """A pixel has changed if its channels moved by more than 150.5 in all."""
    write_model(
        workspace,
        side,
        "gap = Sub(input1, input0)  l1 = ReduceL1<axes = [1]>(gap)  output_final = Pad(l1, before, limit)",
        2,
        before=[0, 1, 0, 0, 0, 0, 0, 0],
        limit=np.float32(150.5 / 127.5),
    )


def write_pair(workspace, name, before, after, label):
    for folder, values in (("A", before), ("B", after)):
        workspace.write_image(f"data/{folder}/{name}", values.astype(np.uint8))
    workspace.write_image(Path("data/label", name).with_suffix(".png"), label.astype(np.uint8))


def write_list(text, split="test"):
    Path("data/list").mkdir(exist_ok=True)
    Path(f"data/list/{split}.txt").write_text(text, newline="")


def assert_scikit_learns(found, truth, predicted):
    truth, predicted = np.ravel(truth), np.ravel(predicted)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, predicted)
    iou = metrics.jaccard_score(truth, predicted, average=None)
    expected = {"acc": metrics.accuracy_score(truth, predicted)}
    for name, values in {"iou": iou, "F1": f1, "precision": precision, "recall": recall}.items():
        expected |= {f"{name}_{n}": value for n, value in enumerate(values)} | {
            f"m{name.lower()}": values.mean()
        }
    assert all(0 < value < 1 for value in expected.values())
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_levir(workspace, shared):
    root = shared / "data/levir"
    write_differ(workspace, 256)
    found = workspace.run_all(f"dataset.segment.root_dir={root}")
    names = sorted(path.name for path in (root / "A").iterdir())
    before, after, truth = (
        np.array([cv2.imread(str(root / folder / name)) for name in names], int)
        for folder in ("A", "B", "label")
    )
    predicted = np.abs(after - before).sum(axis=-1) > 150
    assert_scikit_learns(found, truth[..., 0] == 255, predicted)
    assert (found["images"], workspace.headline) == (11, found["miou"])
    for name, mask in zip(names, predicted, strict=True):
        np.testing.assert_array_equal(Image.open(f"results/trt_inference/masks/{name}"), mask)
    for folder, panels in (("trt_evaluate", 4), ("trt_inference", 3)):
        with Image.open(f"results/{folder}/combined_visualisation/{names[0]}.jpg") as sheet:
            assert sheet.size == (panels * 266 - 10, 256)
        picture = np.asarray(Image.open(f"results/{folder}/{names[0]}.jpg").convert("L"))
        np.testing.assert_array_equal(picture > 128, predicted[0])


@pytest.mark.parametrize("in_colour", [False, True])
def test_several_classes_with_ignored_pixels(workspace, in_colour):
    write_model(workspace, 8, "output_final = Sub(input1, input0)", 3)
    random = np.random.default_rng(0)
    predicted, truth = random.integers(0, 3, (5, *SIZE)), random.integers(0, 4, (5, *SIZE))
    colours = np.array([[9, 9, 9], [250, 0, 0], [0, 0, 250], [1, 2, 3]])
    for number in range(5):
        label = colours[truth[number]] if in_colour else truth[number]
        write_pair(workspace, f"{number}.png", np.zeros(SIZE), np.eye(3)[predicted[number]] * 99, label)
    colour_map = {str(n): colour for n, colour in enumerate(colours[:3].tolist())}
    found = workspace.run_all(f"dataset.segment={{label_transform: None, color_map: {colour_map}}}")
    assert_scikit_learns(found, truth[truth < 3], predicted[truth < 3])
    assert found["ignored_pixels"] == np.mean(truth == 3)
    (prediction,) = workspace.engine().predict(("data/A/4.png", "data/B/4.png"), "cpu")
    np.testing.assert_array_equal(prediction.mask, predicted[4])


@pytest.fixture
def site(workspace):
    """A wide pair whose right half has changed."""
    write_differ(workspace)
    changed = np.tile(np.arange(32) >= 16, (16, 1))
    for name in ("a.png", "north/a.png", "b c.jpg"):
        write_pair(workspace, name, changed * 0, changed * 100, changed * 255)
    return workspace


def test_a_list_chooses_the_pairs_and_masks_have_the_images_size(site):
    write_list("\ufeffa.png 1\r\n\r\nnorth\\a.png\r\nb c.jpg\r\ngone.png\r\n")
    write_list("b c.jpg", "other")
    found = site.run_all("dataset.segment.predict_split=other")
    assert [found[key] for key in ("miou", "images", "unreadable_images")] == [1, 3, 1]
    masks = {path.name: Image.open(path).size for path in Path("results/trt_evaluate/masks").iterdir()}
    assert masks == dict.fromkeys(["a_png.png", "north_a_png.png", "b c.png"], (32, 16))
    assert [path.name for path in Path("results/trt_inference").glob("*.jpg")] == ["b c.jpg.jpg"]


def test_masks_whose_values_do_not_suit_label_transform(site, caplog):
    site.run_all("dataset.segment.label_transform=None")
    assert "set dataset.segment.label_transform=norm" in caplog.text
    site.write_image("data/label/a.png", np.ones((16, 32), np.uint8))
    with pytest.raises(camshaft.Error, match="label_transform=None"):
        site.run("evaluate")


def test_black_and_white_masks_as_optimisers_save_them(site):
    changed = np.asarray(Image.open("data/label/a.png")) > 0
    Image.fromarray(changed).save("data/label/a.png")
    white_first = Image.fromarray(np.uint8(~changed))
    white_first.putpalette([255, 255, 255, 0, 0, 0])
    white_first.save("data/label/north/a.png")
    assert site.run_all()["miou"] == 1


def test_ids_with_a_void_value_are_not_taken_for_black_and_white(site):
    ids = np.asarray(Image.open("data/label/a.png")) // 255
    ids[0] = 255
    site.write_image("data/label/a.png", ids)
    with pytest.raises(camshaft.Error, match=r"holds class ids \(0, 1"):
        site.run_all()


def test_black_and_white_masks_cannot_mark_three_classes(site):
    write_model(site, 8, "output_final = Sub(input1, input0)", 3)
    with pytest.raises(camshaft.Error, match="there are 3 classes"):
        site.run_all()


def test_black_is_no_change_where_the_colour_map_names_only_the_change(site):
    write_list("a.png")
    quarter = np.tile(np.arange(32) >= 24, (16, 1))
    site.write_image("data/label/a.png", np.uint8(quarter[..., None] * [255, 0, 0]))
    found = site.run_all("dataset.segment={label_transform: None, color_map: {'1': [255, 0, 0]}}")
    assert (found["precision_1"], found["ignored_pixels"]) == (0.5, 0)


def test_a_recipe_that_crops_is_refused(site):
    with pytest.raises(camshaft.Error, match="The recipe crops"):
        site.run_all("preprocess.resize=shorter_side")


@pytest.mark.parametrize("action", ["evaluate", "inference"])
def test_the_true_masks_are_never_replaced(site, action):
    site.run("gen_trt_engine")
    Path("data/label").rename("data/masks")
    with pytest.raises(camshaft.Error, match="would replace the ground truth"):
        site.run(action, "dataset.segment.annotation_folder_name=masks", f"{action}.results_dir=data")


@pytest.mark.parametrize(
    ("line", "override", "message"),
    [
        ("a.png", "num_classes=10", "10 classes, but the model's output output_final has 2"),
        ("a.png", "test_split=val", r"Cannot read the list of pairs .*val\.txt"),
        ("/images/a.png", "num_classes=2", "absolute path"),
        ("north/a.png", "num_classes=2", "is 8x8, but its image is 32x16"),
    ],
)
def test_data_that_would_give_a_wrong_figure_is_refused(site, line, override, message):
    site.write_image("data/label/north/a.png", np.zeros(SIZE, np.uint8))
    write_list(line)
    with pytest.raises(camshaft.Error, match=message):
        site.run_all(f"dataset.segment.{override}")
