import json

import huggingface_hub
import pytest
import tokenizers

from camshaft.core.errors import FileError, InputError
from camshaft.vision.tokens import load_tokenizer

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", ".", "a", "red", "car", "##rot"]


@pytest.fixture
def folder(tmp_path):
    tokenizer = tokenizers.BertWordPieceTokenizer({word: n for n, word in enumerate(WORDS)})
    tokenizer.enable_truncation(3)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_text_is_padded_and_each_token_knows_its_characters(folder):
    tokens = load_tokenizer(folder).encode("Red carrot .", 8)
    assert tokens.ids.tolist() == [2, 6, 7, 8, 4, 3, 0, 0]
    assert tokens.mask.tolist() == [True] * 6 + [False] * 2
    assert tokens.spans[:5].tolist() == [[0, 0], [0, 3], [4, 7], [7, 10], [11, 12]]
    assert tokens.needed == 6


def test_a_long_text_keeps_its_end_mark_and_tells_that_it_was_cut(folder):
    tokens = load_tokenizer(folder / "tokenizer.json").encode("a red car . a car", 4)
    assert (tokens.ids.tolist(), tokens.needed) == ([2, 5, 6, 3], 8)
    with pytest.raises(InputError, match="no room for text"):
        load_tokenizer(folder).encode("a", 2)


@pytest.mark.parametrize("pad", ["[SEP]", {"content": "[SEP]"}])
def test_padding_follows_the_settings(folder, pad):
    (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": pad, "padding_side": "left"}))
    assert load_tokenizer(folder).encode("a", 5).ids.tolist() == [3, 3, 2, 5, 3]


def test_a_name_on_the_hub_is_downloaded(folder, monkeypatch):
    def download(name, allow_patterns):
        if name != "example/words":
            raise OSError
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert load_tokenizer("example/words").id_of("car") == 7
    with pytest.raises(FileError, match="no tokenizer of that name could be downloaded"):
        load_tokenizer("example/absent")


def test_what_is_no_tokenizer_is_refused(tmp_path):
    with pytest.raises(FileError, match="There is no tokenizer at"):
        load_tokenizer(tmp_path)
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(FileError, match="is not a tokenizer"):
        load_tokenizer(tmp_path)
