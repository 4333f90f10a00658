import numpy as np
import pytest
import tokenizers

from camshaft.core.errors import InputError
from camshaft.vision.tasks.grounding.caption import make_caption

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ".", "?", "red", "green", "blue", "light", "##der", "the", "and"]


def write_tokenizer(folder):
    folder.mkdir(exist_ok=True)
    tokenizers.BertWordPieceTokenizer({w: n for n, w in enumerate(WORDS)}).save(
        str(folder / "tokenizer.json")
    )
    return str(folder)


def test_each_phrase_is_a_block_with_places_of_its_own(tmp_path):
    caption = make_caption(("Redder light", "red"), write_tokenizer(tmp_path), 10)
    assert caption.text == "Redder light . red ."
    tensors = {name: value.astype(int).tolist() for name, value in caption.tensors.items()}
    assert tensors["input_ids"] == [2, 6, 10, 9, 4, 6, 4, 3, 0, 0]
    assert tensors["attention_mask"] == [1] * 8 + [0] * 2
    assert tensors["position_ids"] == [0, 0, 1, 2, 3, 0, 1, 0, 0, 0]
    assert tensors["token_type_ids"] == [0] * 10
    blocks = np.array([0, 1, 1, 1, 1, 2, 2, 3, 4, 5])
    assert np.array_equal(caption.tensors["text_token_mask"], blocks[:, None] == blocks)
    assert [np.flatnonzero(row).tolist() for row in caption.members] == [[1, 2, 3], [5]]
    assert caption.words(np.array([2, 5])) == "Redder red"


def test_a_full_stop_within_a_phrase_is_not_scored(tmp_path):
    caption = make_caption(("red. light",), write_tokenizer(tmp_path), 8)
    assert np.flatnonzero(caption.members[0]).tolist() == [1, 3]


def test_phrases_that_the_model_cannot_read_are_pointed_out(tmp_path, caplog):
    tokenizer = write_tokenizer(tmp_path)
    make_caption(("red", "赤"), tokenizer, 8)
    assert "does not know all of '赤'" in caplog.text
    with pytest.raises(InputError, match=r"The phrase '\?' has no words"):
        make_caption(("red", "?"), tokenizer, 8)
