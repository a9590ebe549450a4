"""Setting up the fine-tuning of a table's text encoder, and adding its features afterwards.

    freeze=True                                     frozen
    freeze=False, a learning rate or a batch size   fine-tuned, however long that takes
    `compare` and `tune`, which train many models   frozen
    Otherwise                                       fine-tuned if it takes about ten minutes at most

Only the last case depends on the machine, and it has no saved work that a later call continues.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from calmix._data.dataset import Dataset
from calmix._models.tables.columns import FineTunedText, distinct_texts
from calmix._models.tables.encoder import TableEncoder
from calmix._models.tables.schema import Schema
from calmix._training.inputs.request import TrainingRequest
from calmix._training.inputs.tables.features import feature_columns_of
from calmix._training.inputs.tables.texts import TextColumns
from calmix._training.setup import TextEncoderSetup

if TYPE_CHECKING:
    from calmix._training.learners.base import Learner
    from calmix._training.learners.vectors.learner import VectorLearner


def freeze_or_fine_tune(
    request: TrainingRequest, texts: TextColumns, encoder: TableEncoder, frozen: "VectorLearner"
) -> tuple["Learner", TextEncoderSetup]:
    """Return the learner for a table with text, and the facts about its encoder for the report.

    `frozen` trains heads on the frozen embeddings, and is returned if nothing is fine-tuned.
    """
    # These import torch, which is slow.
    from calmix._training.learners.texts.learner import FineTuningLearner
    from calmix._training.learners.texts.plan import plan_fine_tuning
    from calmix._training.learners.texts.tokens import TableTokens

    options = request.options
    embedder = texts.embedder
    setup = TextEncoderSetup(
        name=embedder.architecture["name"],
        max_tokens=embedder.architecture["tokens"],
        chosen_for_language=texts.is_chosen_for_language,
    )
    if options.freeze:
        return frozen, setup
    if request.networks_only and not options.asks_to_fine_tune:
        return frozen, replace(setup, frozen_by_default=True)

    tokens = TableTokens(texts.table, texts.names, embedder)
    plans = plan_fine_tuning(frozen, tokens, embedder, options)
    allowed_plans = [plan for plan in plans if options.asks_to_fine_tune or plan.is_quick]
    if not allowed_plans:
        return frozen, replace(setup, frozen_by_default=True, skipped_seconds=plans[0].seconds)
    learner = FineTuningLearner(
        task=frozen.task,
        data=frozen.data,
        epochs=options.epochs,
        frozen=replace(frozen, epochs=None),
        encoder=encoder,
        tokens=tokens,
        plan=allowed_plans[0],
    )
    return learner, replace(setup, fine_tuning=learner.plan)


def add_fine_tuned_features(encoded: Dataset, raw: Dataset, schema: Schema) -> Dataset:
    """Append any fine-tuned embeddings to the features of some rows, which `raw` holds as cells."""
    columns = schema.of_kind(FineTunedText)
    if not columns:
        return encoded
    table = feature_columns_of(raw.features).table
    blocks = [encoded.features]
    for column in columns:
        codes, texts = distinct_texts(table, table.resolve(column.name))
        # The table may hold the training rows too, which need not be embedded.
        used_codes, text_of_row = np.unique(codes[raw.position], return_inverse=True)
        embeddings, _ = column.embed([texts[code] for code in used_codes])
        blocks.append(column.standardise(embeddings[text_of_row]))
    return replace(encoded, features=np.hstack(blocks))
