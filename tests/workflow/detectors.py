"""Models with each detector's inputs and outputs, which find the red, the green and the blue rectangle.

Each first undoes its network's preprocessing, so a wrong recipe gives wrong boxes or scores. An object's
score is its brightness over 255.
"""

import json
from pathlib import Path

import numpy as np

SIDE = 64
NAMES = ("red", "green light", "blue")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# For each image, its height and width, and each object's channel, brightness and corners.
SCENES = {
    "wide.png": ((64, 128), [(0, 204, (16, 8, 48, 40)), (2, 240, (72, 24, 120, 56))]),
    "tall.PNG": ((128, 64), [(1, 222, (8, 64, 56, 112))]),
    "é/square.png": ((64, 64), [(0, 250, (4, 4, 20, 30)), (1, 170, (30, 10, 60, 20))]),
    "empty.bmp": ((32, 32), []),
}

_FIND = """
    bright = Greater(pixels, threshold)
    lit = Cast<to = 1>(bright)
    columns = ReduceMax<axes = [2], keepdims = 0>(lit)
    rows = ReduceMax<axes = [3], keepdims = 0>(lit)
    first_column = ArgMax<axis = 2>(columns)
    first_row = ArgMax<axis = 2>(rows)
    first = Concat<axis = 2>(first_column, first_row)
    start = Cast<to = 1>(first)
    width = ReduceSum(columns, two)
    height = ReduceSum(rows, two)
    size = Concat<axis = 2>(width, height)
    reach = Mul(size, half)
    centre = Add(start, reach)
    centred = Concat<axis = 2>(centre, size)
    fractions = Div(centred, side)
    shown = Mul(pixels, lit)
    peak = ReduceMax<axes = [2, 3], keepdims = 0>(shown)
    score = Clip(peak, faint, one)
    rest = Sub(one, score)
    odds = Div(score, rest)
    flat_logit = Log(odds)
    logit = Unsqueeze(flat_logit, two)
    chance = Unsqueeze(score, two)
"""


def write_finder(workspace, signature, head, mean=0, std=1, image="Identity(inputs)", **constants):
    """`head` makes the outputs from `centred`, `fractions`, `chance` and `logit`: [N, 3 colours, ...]."""
    floats = {"threshold": 0.5, "half": 0.5, "side": SIDE, "faint": 1e-4, "one": 1, "never": -20}
    floats |= {"mean": np.reshape(mean, (-1, 1, 1)), "std": np.reshape(std, (-1, 1, 1))}
    workspace.write_graph(
        f"{signature} {{rgb = {image}  spread = Mul(rgb, std)  pixels = Add(spread, mean) {_FIND} {head}}}",
        **{name: np.float32(value) for name, value in floats.items()},
        **{name: _typed(value) for name, value in ({"two": [2]} | constants).items()},
    )


def write_detr(workspace, labels=(1, 2, 3), count=4, statistics=IMAGENET, sides="64, 64", declared=None):
    """With `count` sigmoid classes, of which the colours are `labels`."""
    write_finder(
        workspace,
        f"(float[N, 3, {sides}] inputs) "
        f"=> (float[N, 3, {declared or count}] pred_logits, float[N, 3, 4] pred_boxes)",
        "pred_logits = Where(owns, logit, never)  pred_boxes = Identity(fractions)",
        owns=np.eye(count, dtype=bool)[list(labels)],
        **statistics,
    )


def write_softmax_detr(workspace, sides="64, 64", extra_input=""):
    """The colours are labels 1 to 3, and label 4 is no object."""
    write_finder(
        workspace,
        f"(float[N, 3, {sides}] pixel_values {extra_input}) "
        "=> (float[N, 3, 5] logits, float[N, 3, 4] pred_boxes)",
        """raised = Add(logit, shift)  logits = Where(owns, raised, others)
        canvas = Shape<start = 2>(pixel_values)  sides = Gather(canvas, across_first)
        extents = Cast<to = 1>(sides)  pred_boxes = Div(centred, extents)""",
        image="Identity(pixel_values)",
        owns=np.eye(5, dtype=bool)[1:4],
        shift=3.0,
        others=[-30.0] * 4 + [3],
        across_first=[1, 0, 1, 0],
        **IMAGENET,
    )


def write_efficientdet(workspace):
    write_finder(
        workspace,
        "(float[N, 64, 64, 3] input) => (int32[N, 1] num_detections, float[N, 10, 4] detection_boxes, "
        "float[N, 10] detection_scores, int32[N, 10] detection_classes)",
        """boxes = Gather<axis = 2>(centred, down_first)  logits = Where(owns, logit, never)
        num_detections, detection_boxes, detection_scores, detection_classes = EfficientNMS_TRT<
            score_threshold = 0.01, iou_threshold = 0.5, max_output_boxes = 10, background_class = -1,
            score_activation = 1, box_coding = 1, plugin_version = "1">(boxes, logits)""",
        std=1 / 255,
        image="Transpose<perm = [0, 3, 1, 2]>(input)",
        down_first=[1, 0, 3, 2],
        owns=np.eye(3, dtype=bool),
    )


# Of 64 + 16 + 4 cells, each colour has a strong one and a weaker duplicate: column, row, stride and place.
_CELLS = [(3, 1, 8, 11), (1, 2, 16, 73), (1, 1, 32, 83), (0, 1, 16, 68), (1, 0, 32, 81), (5, 7, 8, 61)]
_SPREAD = {
    "twice": [0, 1, 2] * 2,
    "places": np.eye(84)[:, [cell[3] for cell in _CELLS]],
    "classes": np.vstack([np.eye(3), np.eye(3) * 0.9]),
}


def write_yolox(workspace, decoded=False):
    """Objectness and the class's score are each the square root of the score."""
    cells = np.array(_CELLS, float)
    write_finder(
        workspace,
        "(float[N, 3, 64, 64] images) => (float[N, 84, 8] output)",
        f"""centres = Gather<axis = 1>(centre, twice)  sizes = Gather<axis = 1>(size, twice)
        in_cells = Div(centres, strides)  offsets = Sub(in_cells, corners)
        positive = Max(sizes, one)  across = Div(positive, strides)  logs = Log(across)
        chances = Gather<axis = 1>(chance, twice)  root = Sqrt(chances)  by_class = Mul(root, classes)
        values = Concat<axis = 2>({"centres, sizes" if decoded else "offsets, logs"}, root, by_class)
        output = MatMul(places, values)""",
        std=1 / 255,
        image="Gather<axis = 1>(images, from_bgr)",
        from_bgr=[2, 1, 0],
        corners=cells[:, :2],
        strides=cells[:, 2:3],
        **_SPREAD,
    )


def write_yolov8(workspace, order="0, 2, 1", gives="7, 84"):
    write_finder(
        workspace,
        f"(float[N, 3, 64, 64] inputs) => (float[N, {gives}] output0)",
        f"""boxes = Gather<axis = 1>(centred, twice)  chances = Gather<axis = 1>(chance, twice)
        by_class = Mul(chances, classes)  values = Concat<axis = 2>(boxes, by_class)
        by_cell = MatMul(places, values)  output0 = Transpose<perm = [{order}]>(by_cell)""",
        **_SPREAD,
    )


def write_scenes(workspace, ids=(1, 2, 3), names=NAMES):
    """Into `images`, with their truth in `truth.json`, which is returned, and in `kitti`."""
    categories = [{"id": number, "name": name} for number, name in zip(ids, names, strict=True)]
    truth = {"images": [], "categories": categories[::-1], "annotations": []}
    for number, (name, ((height, width), objects)) in enumerate(SCENES.items()):
        pixels, lines = np.zeros((height, width, 3), np.uint8), []
        truth["images"].append({"id": 90 - 7 * number, "file_name": name, "height": height, "width": width})
        for channel, brightness, (x1, y1, x2, y2) in objects:
            pixels[y1:y2, x1:x2, channel] = brightness
            lines.append(f"{names[channel]} 0 0 0 {x1} {y1} {x2} {y2} 0 0 0 0 0 0 0\n")
            annotation = {
                "id": len(truth["annotations"]) + 1,
                "image_id": truth["images"][-1]["id"],
                "category_id": ids[channel],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]],
                "area": (x2 - x1) * (y2 - y1),
                "iscrowd": 0,
            }
            truth["annotations"].append(annotation)
        workspace.write_image(f"images/{name}", pixels)
        Path("kitti", name).parent.mkdir(parents=True, exist_ok=True)
        Path("kitti", name).with_suffix(".txt").write_text("".join(lines))
    Path("truth.json").write_text(json.dumps(truth))
    return truth


def spoil(truth):
    """Move one object, narrow another and give a third another class, so that the models are imperfect."""
    moved, narrowed, mistaken, *_ = truth["annotations"]
    moved["bbox"][0] += 5
    moved["segmentation"][0][0] += 17
    narrowed["bbox"][2] -= 21
    mistaken["category_id"] = moved["category_id"]
    Path("truth.json").write_text(json.dumps(truth))


def expected_labels(image, least=0.5):
    """The lines of an image's KITTI file."""
    objects = sorted(SCENES[image][1], key=lambda item: -item[1])
    return [
        f"{NAMES[channel].replace(' ', '_')} 0.00 0 0.00 {x1}.000 {y1}.000 {x2}.000 {y2}.000 "
        f"0.00 0.00 0.00 0.00 0.00 0.00 0.00 {brightness / 255:.3f}"
        for channel, brightness, (x1, y1, x2, y2) in objects
        if brightness / 255 >= least
    ]


def written_labels(image):
    return Path("results/trt_inference/labels", f"{Path(image).stem}.txt").read_text().splitlines()


def read_result(path):
    return json.loads(Path("results", path).read_text())


def _typed(value):
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array
