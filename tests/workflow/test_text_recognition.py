"""`ocrnet`, with a model that reads an id from the grey level of each column."""

from pathlib import Path

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein
from sklearn.metrics import accuracy_score

from camshaft.core.errors import InputError, OptionError
from camshaft.vision.tasks.text_recognition import edit_distance

CHARACTERS = "ab é"
STEPS, LEVEL = 8, 40
SPEC = """
dataset: {character_list_file: characters.txt}
evaluate: {test_dataset_dir: words, test_dataset_gt_file: gt.txt}
inference: {inference_dataset_dir: words}
"""
PAIR = "(int64[N,8] output_id, float[N,8] output_prob)"
BEST = "output_id = ArgMax<axis=2, keepdims=0>(p) output_prob = ReduceMax<axes=[2], keepdims=0>(p)"


def write_model(workspace, classes=5, outputs=PAIR, ending=BEST):
    """The logit of an id is 2 where the column has its level, and 0 elsewhere."""
    workspace.write_graph(
        f"""(float[N,1,4,8] input) => {outputs} {{
            row = ReduceMean<axes=[2], keepdims=0>(input) column = Transpose<perm=[0,2,1]>(row)
            gap = Sub(column, levels) far = Abs(gap) near = Less(far, margin) logits = Where(near, two, zero)
            p = Softmax<axis=2>(logits) {ending} }}""",
        levels=np.float32(np.arange(classes) * LEVEL / 127.5 - 1),
        margin=np.float32(0.05),
        two=np.float32(2),
        zero=np.float32(0),
    )


def word(*ids):
    return np.tile(np.uint8([*ids, *[0] * (STEPS - len(ids))]) * LEVEL, (4, 1))


def sure(classes):
    return np.exp(2) / (np.exp(2) + classes - 1)


@pytest.fixture
def ocrnet(workspace):
    write_model(workspace)
    workspace.write_spec("ocrnet", SPEC)
    Path("characters.txt").write_text("\r\n".join(CHARACTERS) + "\r\n", "utf-8-sig")
    return workspace


def test_the_three_actions(ocrnet, caplog):
    cases = {  # Ids, what they spell, and the truth.
        "1.png": ((1, 1, 0, 1, 2, 2), "aab", "aab"),
        "2 b.PNG": ((1, 3, 4), "a é", "a é"),
        "3.png": ((2, 0, 2, 1), "bba", "ab"),
        "4.png": ((), "", "b"),
        "5.png": ((1, 2), "ab", "Ab"),
    }
    for name, (ids, _, _) in cases.items():
        ocrnet.write_image(f"words/{name}", word(*ids))
    lines = [f"{name} {truth}".replace("é", "e\u0301") for name, (_, _, truth) in cases.items()]
    Path("gt.txt").write_text("\n".join([*lines, "absent.png\tab"]))
    metrics = ocrnet.run_all()
    _, texts, truths = zip(*cases.values(), strict=True)
    assert metrics["Accuracy"] == ocrnet.headline == accuracy_score(truths, texts) == 0.4
    errors = sum(map(Levenshtein.distance, texts, truths))
    assert metrics["character_error_rate"] == errors / len("".join(truths))
    assert (metrics["images"], metrics["unreadable_images"]) == (5, 1)
    assert "1 of 6 texts, such as 'Ab'" in caplog.text
    rows = ocrnet.rows("trt_inference/result.csv")
    assert tuple(row[1] for row in rows) == texts
    assert float(rows[0][2]) == pytest.approx(sure(5) ** STEPS, rel=1e-5)


def test_an_attention_head_is_read_up_to_its_end_and_is_remembered(ocrnet):
    write_model(ocrnet, 6)
    ocrnet.run("gen_trt_engine", "model.prediction=Attn")
    ended, endless, empty = ocrnet.engine().predict([word(2, 2, 3, 1, 5), word(*[3] * 8), word(1)], "cpu")
    assert (ended.text, endless.text, empty.text) == ("aab", "b" * 8, "")
    assert ended.confidence == pytest.approx(sure(6) ** 3, rel=1e-5)
    ocrnet.write_image("words/1.png", word(2, 2, 3, 1, 5))
    ocrnet.run("inference", "~dataset")
    assert ocrnet.rows("trt_inference/result.csv")[0][1] == "aab"


@pytest.mark.parametrize("scores", ["logits", "p"])
def test_one_output_of_scores_serves_too(ocrnet, scores):
    write_model(ocrnet, outputs="(float[N,8,5] y)", ending=f"y = Identity({scores})")
    ocrnet.run("gen_trt_engine")
    (reading,) = ocrnet.engine().predict(word(1, 1, 0, 1, 4), "cpu")
    assert (reading.text, reading.confidence) == ("aaé", pytest.approx(sure(5) ** STEPS, rel=1e-5))


def test_edit_distance_equals_rapidfuzzs():
    random = np.random.default_rng(0)
    for _ in range(200):
        text, goal = ("".join(random.choice(list("abc"), random.integers(9))) for _ in range(2))
        assert edit_distance(text, goal) == Levenshtein.distance(text, goal)


def test_bad_lists_are_refused(ocrnet):
    ocrnet.write_image("words/1.png", word(4))
    ocrnet.run("gen_trt_engine", "~dataset")
    with pytest.raises(OptionError, match="Neither the spec nor the engine lists"):
        ocrnet.run("inference", "~dataset")
    Path("gt.txt").write_text("1.png\n")
    with pytest.raises(InputError, match="does not give an image and its text"):
        ocrnet.run("evaluate")
    for characters, reason in (("a\nb\n", "gave the id 4"), ("abcd", "has one line")):
        Path("characters.txt").write_text(characters)
        with pytest.raises(InputError, match=reason):
            ocrnet.run("inference")
