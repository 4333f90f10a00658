"""`clip`, with encoders that embed an image as its mean colour, and a text as the sum of its colour words."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tokenizers
from sklearn import metrics as oracle
from sklearn.preprocessing import normalize

from camshaft.core.errors import InputError, OptionError, UnsupportedError
from camshaft.vision.tasks.retrieval.embeddings import BLOCK
from camshaft.vision.tasks.retrieval.ranking import rank_partners, retrieval_figures

SPEC = """
gen_trt_engine: {onnx_file: models/model.onnx}
dataset: {val: {datasets: [{image_dir: images, caption_dir: captions}]}}
inference: {datasets: [{image_dir: images}], text_file: texts.txt}
"""
WORDS = ["<pad>", "<unk>", "red", "green", "blue"]
TABLE = np.float32([(0, 0, 0), (0, 0, 0), *np.eye(3)])
PAIRS = {
    "1": ((250, 20, 10), "red"),
    "2": ((30, 240, 60), "green"),
    "3": ((10, 50, 230), "blue green green"),
    "4": ((220, 200, 30), "red red green"),
    "5": ((200, 30, 240), "blue"),
    "6": ((40, 210, 190), "red blue blue"),
}
SIDES = {
    "vision": (
        "float[N,3,8,8] image",
        "image",
        "image_embedding = ReduceMean<axes=[2,3], keepdims=0>(image)",
    ),
    "text": (
        "int64[N,6] input_ids, int64[N,6] attention_mask",
        "text",
        "ids = Mul(input_ids, attention_mask) words = Gather(table, ids) "
        "text_embedding = ReduceMean<axes=[1], keepdims=0>(words)",
    ),
}


def write_model(workspace, name, *sides):
    inputs, outputs, nodes = zip(*(SIDES[side] for side in sides), strict=True)
    embeddings = "".join(f"float[N,3] {side}_embedding, " for side in outputs)
    workspace.write_graph(
        f"({', '.join(inputs)}) => ({embeddings} float logit_scale, float logit_bias) "
        f"{{ {' '.join(nodes)} logit_scale = Exp(scale) logit_bias = Neg(scale) }}",
        table=TABLE,
        scale=np.float32(2),
    )
    Path("model.onnx").rename(f"models/{name}.onnx")


def image_vectors():
    return normalize(np.array([colour for colour, _ in PAIRS.values()]) / 127.5 - 1)


def text_vectors(texts):
    return normalize([sum(TABLE[WORDS.index(word)] for word in text.split()) for text in texts])


def figures_of(queries, gallery):
    scores, right = queries @ gallery.T, np.eye(len(queries))
    ranks = [oracle.coverage_error([row], [score]) for row, score in zip(right, scores, strict=True)]
    return {
        "mAP": oracle.label_ranking_average_precision_score(right, scores),
        **{f"R@{k}": np.mean(np.array(ranks) <= k) for k in (1, 5, 10)},
        "MedR": np.median(ranks),
        "MeanR": oracle.coverage_error(right, scores),
        "AUC": oracle.roc_auc_score(right, scores, average="samples"),
    }


def expected_metrics():
    images, texts = image_vectors(), text_vectors(caption for _, caption in PAIRS.values())
    ways = {"i2t": figures_of(images, texts), "t2i": figures_of(texts, images)}
    return {f"{way}_{name}": value for way, figures in ways.items() for name, value in figures.items()}


def read_embeddings(side, key):
    with h5py.File(f"results/trt_inference/{side}_embeddings.h5") as file:
        vectors = file["embeddings"][:]
        assert dict(file.attrs) == {f"num_{side}s": len(vectors), "embedding_dim": 3, "embedding_type": side}
        return list(file[key].asstr()), vectors


def write_project(workspace):
    Path("models/model_tokenizer").mkdir(parents=True)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: n for n, w in enumerate(WORDS)}, "<unk>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save("models/model_tokenizer/tokenizer.json")
    Path("models/model_config.yaml").write_text("model: {type: siglip2-so400m-patch16-256}")
    write_model(workspace, "model", "vision", "text")
    workspace.write_spec("clip", SPEC)
    Path("captions").mkdir()
    for name, (colour, caption) in PAIRS.items():
        workspace.write_image(f"images/{name}.png", colour)
        Path(f"captions/{name}.txt").write_text(f"{caption}\r\n", "utf-8-sig")
    Path("texts.txt").write_text("blue\n\nred green\n")


@pytest.fixture
def clip(workspace):
    write_project(workspace)
    return workspace


def check_results(metrics):
    expected = expected_metrics()
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert 0 < metrics["i2t_R@1"] < 1
    paths, vectors = read_embeddings("image", "image_paths")
    assert [Path(path).stem for path in paths] == list(PAIRS)
    np.testing.assert_allclose(vectors, image_vectors(), atol=1e-5)
    texts, vectors = read_embeddings("text", "texts")
    assert texts == ["blue", "red green"]
    np.testing.assert_allclose(vectors, text_vectors(texts), atol=1e-6)


def test_the_three_actions(clip):
    metrics = clip.run_all()
    check_results(metrics)
    assert clip.headline == (metrics["i2t_mAP"] + metrics["t2i_mAP"]) / 2
    (embedding,) = clip.engine().predict("images/3.png", "cpu")
    np.testing.assert_allclose(embedding.vector, image_vectors()[2], atol=1e-5)


@pytest.mark.parametrize("engine", ["split/model.engine", "split/model", "split/model_text.engine", "split"])
def test_separate_engines_give_the_same(clip, engine):
    for side in SIDES:
        write_model(clip, f"model_{side}", side)
        keys = f"{{onnx_file: models/model_{side}.onnx, trt_engine: split/model_{side}.engine}}"
        clip.run("gen_trt_engine", f"gen_trt_engine={keys}")
    clip.run("inference", f"inference.trt_engine={engine}", "~gen_trt_engine")
    check_results(clip.run("evaluate", f"evaluate.trt_engine={engine}", "~gen_trt_engine"))
    assert clip.run("inference", f"inference.trt_engine={engine}", "~inference.datasets")["images"] == 0
    Path("split/model_vision.engine").unlink()
    with pytest.raises(UnsupportedError, match=r"no model_vision\.engine beside it"):
        clip.run("evaluate", f"evaluate.trt_engine={engine}")


def test_figures_equal_scikit_learns_over_several_blocks():
    random = np.random.default_rng(0)
    queries = random.normal(size=(BLOCK + 30, 8))
    queries, gallery = normalize(queries), normalize(queries + random.normal(size=queries.shape))
    figures = retrieval_figures(*rank_partners(queries, gallery))
    assert figures == pytest.approx(figures_of(queries, gallery))
    labels, scores = np.arange(len(queries)), queries @ gallery.T
    assert figures["R@5"] == oracle.top_k_accuracy_score(labels, scores, k=5)


def test_a_collapsed_model_scores_as_chance():
    same = np.float32([(1, 0)] * 20)
    figures = retrieval_figures(*rank_partners(same, same))
    assert (figures["R@1"], figures["AUC"]) == (1 / 20, 0.5)


def test_the_engine_remembers_how_texts_are_prepared(clip, caplog):
    Path("models/model_config.yaml").write_text("model: {type: c-radio_v3-l, canonicalize_text: true}")
    clip.run("gen_trt_engine", "model.type=siglip")
    assert "model.type differs" in caplog.text
    assert clip.engine().recipe["resize"] == "shorter_side"
    shutil.move("models/model_tokenizer", "results")
    shutil.rmtree("models")
    texts = ["RED_green, blue!", *["red " * 6 + "blue"] * BLOCK]
    Path("texts.txt").write_text("\n".join(texts))
    clip.run("inference", "~inference.datasets")
    written, vectors = read_embeddings("text", "texts")
    assert written == texts
    np.testing.assert_allclose(vectors, text_vectors(["red green blue", *["red"] * BLOCK]), atol=1e-6)
    assert f"{BLOCK} texts were longer than the model's 6 tokens" in caplog.text


def test_damaged_and_uncaptioned_images_are_counted_and_shift_no_pair(clip):
    Path("images/0.png").write_text("damaged")
    Path("captions/0.txt").write_text("green")
    clip.write_image("images/35.png", (1, 2, 3))
    clip.run("gen_trt_engine")
    metrics = clip.run("evaluate")
    assert (metrics["num_images"], metrics["unreadable_images"], metrics["uncaptioned_images"]) == (6, 1, 1)
    assert metrics["t2i_mAP"] == pytest.approx(expected_metrics()["t2i_mAP"])


def test_several_datasets_share_one_file(clip):
    Path("list.txt").write_text("2.png\n")
    clip.write_image("more/é.png", (0, 0, 255))
    clip.run_all("inference.datasets=[{image_dir: images, image_list_file: list.txt}, {image_dir: more}]")
    assert [Path(path).name for path in read_embeddings("image", "image_paths")[0]] == ["2.png", "é.png"]


def test_what_is_missing_or_ambiguous_is_named(clip):
    clip.run("gen_trt_engine")
    with pytest.raises(InputError, match="6 images have no caption"):
        clip.run("evaluate", "dataset.val.datasets.0.caption_file_suffix=.caption")
    with pytest.raises(OptionError, match="captions_dir"):
        clip.run("evaluate", "dataset.val.datasets.0.captions_dir=captions")
    shutil.copytree("models/model_tokenizer", "models/a_tokenizer")
    Path("models/model_tokenizer").rename("models/b_tokenizer")
    with pytest.raises(OptionError, match="Any of a_tokenizer, b_tokenizer"):
        clip.run("evaluate")
    for name in ("a", "b"):
        shutil.rmtree(f"models/{name}_tokenizer")
    with pytest.raises(OptionError, match="No tokenizer was found"):
        clip.run("evaluate")
    Path("models/model_config.yaml").unlink()
    write_model(clip, "model", "vision")
    clip.run("gen_trt_engine")
    with pytest.raises(OptionError, match="The kind of model is unknown"):
        clip.run("inference", "~inference.text_file")
    assert clip.run("inference", "~inference.text_file", "model.type=siglip")["images"] == 6
    with pytest.raises(OptionError, match="encodes images alone"):
        clip.run("evaluate", "model.type=siglip", "model.tokenizer=absent")


def test_the_models_own_config_is_not_passed_over_when_it_is_damaged(clip):
    Path("models/other_config.yaml").write_text("model: [")
    check_results(clip.run_all("model.type=clip"))
    Path("models/model_config.yaml").write_text("model:\n\ttype: siglip")
    with pytest.raises(OptionError, match=r"Line 2 of .*model_config\.yaml"):
        clip.run("gen_trt_engine", "model.type=clip")
