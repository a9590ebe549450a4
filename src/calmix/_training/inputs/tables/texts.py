"""Embedding a table's free-text columns with a frozen, pretrained language model.

A user names such columns with the option `text`. The language model turns each text into a vector.
The vectors are standardised, and join the table's other features. `fine_tuning.py` decides whether
a copy of the model is also trained.

Embedding is slow, so there are two caches: one in memory, which every split of the rows shares, and
one in the output folder, which outlasts an interrupted run.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from calmix._io.tables.table import Table
from calmix._models.embeddings import CachedEmbedder, fit_standardisation
from calmix._models.ensemble import MEMBERS
from calmix._models.tables.columns import Text, embed_column
from calmix._models.tables.texts import embed_texts
from calmix._training.data_options import DataOptions
from calmix._utils.arrays import Array
from calmix._utils.errors import CalmixError
from calmix._utils.messages import option, quote
from calmix._utils.notes import warn

if TYPE_CHECKING:
    from calmix._models.networks.text import TextEmbedder

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# A column's language is judged from up to this many texts...
_SAMPLE_TEXTS = 500
# ...and this many characters of each.
_SAMPLE_CHARACTERS = 1000
# A warning is given if the language model's vocabulary lacks more than this fraction of the tokens.
_MAX_UNKNOWN_TOKEN_FRACTION = 0.3


@dataclass
class TextColumns:
    """The text columns of a table. All splits share their embeddings.

    Attributes:
        names: The columns that the user named as text.
        options: The options that name the language model and the output folder.
        table: The table.
    """

    names: Sequence[str]
    options: DataOptions
    table: Table
    # For each text so far, its embedding and whether it was truncated.
    _cache: dict[str, tuple[Array, bool]] = field(default_factory=dict)

    @classmethod
    def from_options(
        cls, table: Table, feature_names: Sequence[str], options: DataOptions
    ) -> "TextColumns | None":
        """Check the options about text against the feature columns, and return any text columns."""
        names = sorted({table.resolve(name, "text column") for name in options.text})
        if not names:
            if options.text_model is not None:
                raise CalmixError(
                    f"{option('text_model')} embeds a column of text. "
                    f"Name it with {option('text')}."
                )
            return None
        categorical = {table.resolve(name) for name in options.categorical}
        for name in names:
            if name not in feature_names or name in categorical:
                raise CalmixError(
                    f"The column {quote(name)} is named in {option('text')}, but has another role "
                    "too, such as the target or a categorical column. Give it only one role."
                )
        # `MEMBERS` names the kinds of model for tables. Only the networks, "mlp", take embeddings.
        if options.model in MEMBERS and options.model != "mlp":
            raise CalmixError(
                f"{option('text')} trains networks on embeddings, "
                f"so leave {option('model', options.model)} out."
            )
        return cls(names, options, table)

    @cached_property
    def embedder(self) -> "TextEmbedder":
        """The language model, which is chosen and loaded when it is first needed."""
        from calmix._models.networks.text import TextEmbedder  # This loads torch, which is slow.

        samples = {name: self._sample_texts(name) for name in self.names}
        model = self.options.text_model or _default_model(samples.values())
        embedder = TextEmbedder.load(str(model))
        for name, sample in samples.items():
            _warn_of_unknown_tokens(name, embedder.unknown_token_fraction(sample))
        return embedder

    @property
    def is_chosen_for_language(self) -> bool:
        """Whether calmix chose the multilingual model, because many texts are not English."""
        is_multilingual = self.embedder.architecture["name"] == MULTILINGUAL_MODEL
        return is_multilingual and not self.options.text_model

    def fit(self, train_positions: Array) -> list[Text]:
        """Return each column's encoding: its embedding, standardised by the training rows."""
        encodings = []
        for name in self.names:
            text_ids = self.table.text(name).codes[train_positions]  # Equal texts share an id.
            if len(np.unique(text_ids)) < 2:
                raise CalmixError(
                    f"The column {quote(name)} is the same in every row. "
                    f"Leave it out of {option('text')}."
                )
            embeddings = embed_column(self.table, name, self._embed_with_cache)
            mean, std = fit_standardisation(embeddings[train_positions])
            encodings.append(Text(name, mean.tolist(), std.tolist(), self._embed_with_cache))
        return encodings

    def _sample_texts(self, name: str) -> list[str]:
        """Return the beginnings of some evenly spaced distinct texts of a column."""
        distinct_texts = self.table.text(name).levels
        step = len(distinct_texts) // _SAMPLE_TEXTS + 1
        return [text[:_SAMPLE_CHARACTERS] for text in distinct_texts[::step]]

    def _embed_with_cache(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """Return the embeddings (n, d), and whether each text was truncated (n,)."""
        new_texts = [text for text in texts if text not in self._cache]
        if new_texts:
            new_embeddings, new_truncated = embed_texts(
                self.embedder,
                new_texts,
                forward=self._disk_cached_embedder,
                verbose=self.options.verbose,
            )
            for text, embedding, was_truncated in zip(
                new_texts, new_embeddings, new_truncated, strict=True
            ):
                self._cache[text] = (embedding, was_truncated)
        embeddings, truncated = zip(*(self._cache[text] for text in texts), strict=True)
        return np.stack(embeddings), np.array(truncated)

    @cached_property
    def _disk_cached_embedder(self) -> CachedEmbedder:
        """The language model, with a cache of its embeddings in the output folder."""
        return CachedEmbedder(self.embedder, self.options.out_folder)


def _default_model(samples: Iterable[list[str]]) -> str:
    """Return the multilingual model if any column's sample of texts needs it, else the default."""
    from calmix._models.networks.languages import need_multilingual

    if any(need_multilingual(sample, DEFAULT_MODEL, MULTILINGUAL_MODEL) for sample in samples):
        return MULTILINGUAL_MODEL
    return DEFAULT_MODEL


def _warn_of_unknown_tokens(column: str, unknown_fraction: float) -> None:
    """Warn if much of a column's text is outside the language model's vocabulary."""
    if unknown_fraction > _MAX_UNKNOWN_TOKEN_FRACTION:
        warn(
            f"The encoder does not know {unknown_fraction:.0%} of the tokens in "
            f"{quote(column)}, so it can learn little from them. Name one for their language "
            f"with {option('text_model')}."
        )
