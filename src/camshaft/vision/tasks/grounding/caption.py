"""Phrases as the text inputs of Grounding DINO."""

import functools
import logging
from dataclasses import dataclass

import numpy as np

from camshaft.core.dtypes import Array
from camshaft.core.errors import InputError
from camshaft.vision.tokens import load_tokenizer

log = logging.getLogger(__name__)

TEXT_INPUTS = ("input_ids", "attention_mask", "position_ids", "token_type_ids", "text_token_mask")
_DELIMITERS = ("[CLS]", "[SEP]", ".", "?")


@dataclass(frozen=True)
class Caption:
    text: str
    tensors: dict[str, Array]
    """For each of TEXT_INPUTS."""
    spans: Array
    """Each token's characters in `text`."""
    members: Array
    """[phrases, tokens]: whether a token is one of a phrase's own."""

    def words(self, tokens: Array) -> str:
        """The whole words that the tokens at the places `tokens` lie in."""
        picked, start = [], 0
        for word in self.text.split():
            start = self.text.index(word, start)
            if ((self.spans[tokens, 0] < start + len(word)) & (self.spans[tokens, 1] > start)).any():
                picked.append(word)
            start += len(word)
        return " ".join(picked)


@functools.lru_cache(128)
def make_caption(phrases: tuple[str, ...], tokenizer_source: str, length: int, ending: str = " .") -> Caption:
    """`cat . dog .` for two phrases, in `length` tokens."""
    tokenizer = load_tokenizer(tokenizer_source)
    text, ranges = "", []
    for phrase in phrases:
        text += " " if text else ""
        ranges.append((len(text), len(text) + len(phrase)))
        text += phrase + ending
    tokens = tokenizer.encode(text, length)
    if tokens.needed > length:
        raise InputError(
            f"The caption {text[:40]!r}... takes {tokens.needed} tokens, but the model takes {length}.",
            "Use fewer or shorter phrases in one run, or export the model with a larger max_text_len.",
        )
    delimiters = np.isin(tokens.ids, [n for n in map(tokenizer.id_of, _DELIMITERS) if n is not None])
    starts, ends = np.array(ranges).T[..., None]
    members = (tokens.spans[:, 0] < ends) & (tokens.spans[:, 1] > starts) & ~delimiters
    for phrase, own in zip(phrases, members, strict=True):
        if not own.any():
            raise InputError(f"The phrase {phrase!r} has no words.", "Give each caption and category a name.")
        if tokenizer.id_of("[UNK]") in tokens.ids[own]:
            log.warning("The tokenizer does not know all of %r, so the model cannot read it whole.", phrase)
    attends, positions = _blocks(delimiters)
    values = (tokens.ids, tokens.mask, positions, np.zeros_like(tokens.ids), attends)
    return Caption(text, dict(zip(TEXT_INPUTS, values, strict=True)), tokens.spans, members)


def _blocks(delimiters: Array) -> tuple[Array, Array]:
    """A delimiter ends a block of tokens, which attend only to each other and count their places from 0."""
    length, start = len(delimiters), 0
    attends, positions = np.eye(length, dtype=bool), np.zeros(length, np.int64)
    # As in training, one in the last place ends no block.
    for end in (np.flatnonzero(delimiters[:-1]) + 1).tolist():
        attends[start:end, start:end] = True
        positions[start:end] = np.arange(end - start)
        start = end
    return attends, positions
