"""Decide whether a column of texts needs the multilingual encoder or the English one.

Training asks this if the user names no encoder. It needs no language detector, only the two
encoders' tokenizers. An English tokenizer cuts the words of other languages into many pieces. It
does that to English jargon too, but so does the multilingual tokenizer. So a text counts as foreign
(not English) only if the multilingual tokenizer needs far fewer tokens for it.
"""

import re
from collections.abc import Sequence

import numpy as np

from calmix._models.networks.pretrained import explain_load_errors, quiet_transformers
from calmix._utils.arrays import Array
from calmix._utils.messages import option

# A run of letters, in any script.
_WORD = re.compile(r"[^\W\d_]+")

# The next three values are rules of thumb.
# A text may be foreign if the English tokenizer leaves under this fraction of its words whole.
_MIN_WHOLE_WORD_FRACTION = 0.75
# Such a text is foreign if it takes more than this many English tokens for each multilingual one.
_MAX_TOKEN_RATIO = 1.3
# This fraction of foreign texts calls for the multilingual encoder.
_MIN_FOREIGN_FRACTION = 0.1


def need_multilingual(texts: Sequence[str], english_model: str, multilingual_model: str) -> bool:
    """Return whether enough of the texts are foreign, given the names of the two encoders."""
    words_by_text = [words for words in map(_WORD.findall, texts) if words]
    if not words_by_text:
        return False
    english_per_word = _tokens_per_word(english_model, words_by_text)
    whole_word_fractions = np.array([np.mean(counts == 1) for counts in english_per_word])
    may_be_foreign = whole_word_fractions < _MIN_WHOLE_WORD_FRACTION
    if may_be_foreign.mean() < _MIN_FOREIGN_FRACTION:
        # The second test can only lower this fraction, so its tokenizer need not be downloaded.
        return False

    multilingual_per_word = _tokens_per_word(multilingual_model, words_by_text)
    english_totals = np.array([counts.sum() for counts in english_per_word])
    multilingual_totals = np.array([counts.sum() for counts in multilingual_per_word])
    is_foreign = may_be_foreign & (english_totals > _MAX_TOKEN_RATIO * multilingual_totals)
    return bool(is_foreign.mean() >= _MIN_FOREIGN_FRACTION)


def _tokens_per_word(model_name: str, words_by_text: list[list[str]]) -> list[Array]:
    """Return the number of tokens in each word of each text.

    A tokenizer may map a whole unfamiliar word to its single unknown token, which would look like a
    well-known word. Such a word is therefore counted as its number of bytes plus one, which is
    always more than one token.
    """
    distinct_words = list({word for words in words_by_text for word in words})
    advice = f" {option('text_model')} names an encoder."
    with (
        quiet_transformers(pip_extra="text") as transformers,
        explain_load_errors(f"hf/{model_name}", advice),
    ):
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_name, trust_remote_code=False)
        token_ids = tokenizer(distinct_words, add_special_tokens=False)["input_ids"]

    tokens_by_word = {}
    for word, ids in zip(distinct_words, token_ids, strict=True):
        is_unknown = tokenizer.unk_token_id in ids
        tokens_by_word[word] = 1 + len(word.encode()) if is_unknown else len(ids)
    return [np.array([tokens_by_word[word] for word in words]) for words in words_by_text]
