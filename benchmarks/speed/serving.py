"""The job that predicts with a saved run: one record, and a long table."""

from collections.abc import Iterator
from functools import partial

import table_peers

import calmix
from speed.estimators import CATBOOST, load_split, write_split
from speed.timing import COMMAND_LINE, PYTHON, SCIKIT_LEARN, Setup, Timing

TABLE = "telco_churn"
LONG_FRAME_ROWS = 100_000
LONG_FILE_ROWS = 500_000


def predict(setup: Setup) -> Iterator[Timing]:
    """Time the default model of one table. The peer's Python calls always get a pandas frame."""
    split = load_split(setup, TABLE)
    train, test = write_split(split, setup.scratch)
    run_folder = setup.scratch / "run"
    calmix.train(train, "label", test=test, out=run_folder)
    predictor = calmix.load(run_folder)
    estimator = calmix.MixupClassifier(random_state=0).fit(split.x_train, split.y_train)

    peer_models = table_peers.fit_catboost_classifiers(split.x_train, split.y_train, seed=0)
    peer_folder = setup.scratch / "catboost"
    peer_folder.mkdir()
    for index, model in enumerate(peer_models):
        model.save_model(peer_folder / f"{index}.cbm")

    file = setup.scratch / "new.csv"
    record = split.x_test[:1]
    record.to_csv(file, index=False)
    peer = partial(table_peers.mean_probabilities, peer_models, record)
    dicts = record.to_dict("records")
    for job, interface, form, call in [
        ("`predict_proba`", PYTHON, "a dict", partial(predictor.predict_proba, dicts)),
        ("`predict_frame`", PYTHON, "a dict", partial(predictor.predict_frame, dicts)),
        ("`predict_proba`", PYTHON, "pandas", partial(predictor.predict_proba, record)),
        ("`predict_proba`", PYTHON, "CSV", partial(predictor.predict_proba, file)),
        ("`predict_proba`", SCIKIT_LEARN, "pandas", partial(estimator.predict_proba, record)),
    ]:
        times = setup.time_calls(call, peer, rounds=9, repeats=10)
        yield Timing(job, interface, f"{TABLE}, one record, {form}", CATBOOST, times)

    frame = split.x_test.sample(setup.rows(LONG_FRAME_ROWS), replace=True, random_state=0)
    peer = partial(table_peers.mean_probabilities, peer_models, frame)
    for interface, model in [(PYTHON, predictor), (SCIKIT_LEARN, estimator)]:
        times = setup.time_calls(partial(model.predict_proba, frame), peer, rounds=2)
        description = f"{TABLE}, {len(frame):,} rows, pandas"
        yield Timing("`predict_proba`", interface, description, CATBOOST, times)

    out = setup.scratch / "out.parquet"
    for rows, rounds in [(100, 3), (setup.rows(LONG_FILE_ROWS), 1)]:
        split.x_test.sample(rows, replace=True, random_state=0).to_csv(file, index=False)
        times = setup.time_commands(
            ["predict", run_folder, file, "--out", out],
            ["predict_catboost", peer_folder, file, setup.scratch / "peer.parquet"],
            rounds=rounds,
        )
        yield Timing("`predict`", COMMAND_LINE, f"{TABLE}, {rows:,} rows, CSV", CATBOOST, times)
