"""One record, many rows, and many threads and processes."""

import functools
import json
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, contents, flowers, mixed_table, refusal, run, run_json, write_images

import calmix
from calmix import CalmixError

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")
SAVED = ROOT / "tests/saved/runs"


@pytest.fixture(scope="module", params=["kind", "price"])
def folder(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("served") / "run"
    calmix.train(
        mixed_table(), request.param, drop={"kind", "price"} - {request.param}, epochs=2, out=out
    )
    return out


def outcome(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return call(), [str(one.message) for one in caught]
        except CalmixError as error:
            return pd.DataFrame(), [str(error)]


ODD = [
    None,
    np.nan,
    "",
    "NA",
    " clay",
    "CLAY",
    "chalk",
    3,
    -0.5,
    "4.25",
    "1,5",
    True,
    1e9,
    np.float32(2.5),
    np.int64(7),
]
ODD += [
    "2023-05-06",
    "2023-02-30",
    "6 May 2023",
    date(2023, 5, 6),
    pd.Timestamp("2023-05-06 07:08:09"),
    pd.NA,
    np.inf,
]


@settings(max_examples=70)
@given(
    row=st.integers(0, 47),
    count=st.integers(1, 3),
    changes=st.dictionaries(st.sampled_from([*mixed_table(1)]), st.sampled_from(ODD), max_size=1),
)
def test_a_few_records_are_read_as_a_long_table_is(folder, row, count, changes):
    """A few cells are examined in Python, and many by Arrow."""
    predictor = calmix.load(folder)
    records = mixed_table(50, seed=1)[row : row + count].to_dict("records")
    records[0] |= changes
    quick, said = outcome(lambda: predictor.predict_frame(records, level=0.8))
    with (
        mock.patch("calmix._io.tables.table.FEW_ROWS", 0),
        mock.patch("calmix._io.tables.column_numbers.FEW_ROWS", 0),
    ):
        general, expected = outcome(lambda: predictor.predict_frame(records, level=0.8))
    pd.testing.assert_frame_equal(quick, general, check_exact=True)
    assert said == expected


def test_records_frames_threads_and_pickles_agree(folder, monkeypatch):
    predictor = calmix.load(folder)
    frame = mixed_table(40, seed=1)
    records = frame.to_dict("records")
    expected = predictor.predict_frame(frame)
    for data in (
        records,
        frame.to_dict("list"),
        pl.from_pandas(frame),
        pa.Table.from_pandas(frame),
    ):
        pd.testing.assert_frame_equal(
            pickle.loads(pickle.dumps(predictor)).predict_frame(data), expected
        )
    with ThreadPoolExecutor(4) as pool:
        each = pd.concat(pool.map(predictor.predict_frame, records), ignore_index=True)
    pd.testing.assert_frame_equal(each, expected)
    pd.testing.assert_frame_equal(predictor.predict_frame(frame[7:8]), expected[7:8])
    assert (
        predictor.predict(frame.iloc[7])
        == predictor.predict(records[7])
        == pytest.approx(predictor.predict(frame)[7])
    )
    monkeypatch.delattr(
        "calmix._io.tables.table.Table.trimmed_text"
    )  # Plain values need no parser.
    for data in (records[:32], frame[:32].to_dict("list"), frame[:32], pl.from_pandas(frame[:32])):
        pd.testing.assert_frame_equal(predictor.predict_frame(data), expected[:32])


def test_tables_and_calibrators_of_every_format_need_no_torch():
    runs = [
        str(path)
        for path in SAVED.iterdir()
        if not any(path.glob("*.png")) and "text" not in path.name
    ]
    code = (
        "import calmix, sys\n"
        "for run in sys.argv[1:]: calmix.load(run).predict_frame(run + '/input.csv')\n"
        "print(sorted({'torch', 'catboost', 'sklearn', 'matplotlib'} & sys.modules.keys()))"
    )
    actual = subprocess.check_output([sys.executable, "-W", "ignore", "-c", code, *runs], text=True)
    assert actual == "[]\n"


@pytest.mark.parametrize(
    ("name", "out"),
    [
        ("new.csv.gz", "a.parquet"),
        ("new.parquet", "a.csv"),
        ("new", "a.feather"),
        ("new.feather", "a.csv.gz"),
        ("new.jsonl.gz", "a.csv"),
    ],
)
def test_blocks_give_what_the_whole_file_does(folder, tmp_path, monkeypatch, name, out):
    frame = mixed_table(450, seed=1).assign(id=pd.array([*range(449), None], "Int64"))
    frame.loc[[120, 330], "soil"] = "chalk"
    if name == "new":
        frame.assign(part=np.arange(450) // 200).to_parquet(
            tmp_path / name, partition_cols=["part"]
        )
    elif "jsonl" in name:
        frame.to_json(tmp_path / name, orient="records", lines=True)
    else:
        getattr(frame, f"to_{name.split('.')[1]}")(tmp_path / name)
    command = "predict", folder, tmp_path / name, "--level", 0.8, "--keep", "id", "--json", "--out"
    whole = json.loads(run(*command, tmp_path / f"whole-{out}").stdout)
    monkeypatch.setattr("calmix._io.tables.read._MAX_BLOCK_ROWS", 100)
    result = run(*command, tmp_path / out)
    read = {".parquet": pd.read_parquet, ".feather": pd.read_feather}.get(
        (tmp_path / out).suffix, functools.partial(pd.read_csv, sep="\t" if "tsv" in out else ",")
    )
    tables = [read(tmp_path / one) for one in (out, f"whole-{out}")]
    for table in tables:
        table["id"] = pd.to_numeric(table["id"])  # With a missing id, it may be written as text.
    pd.testing.assert_frame_equal(*tables, rtol=5e-6, atol=5e-6)
    summary = json.loads(result.stdout)
    assert (summary["rows"], summary["drift"]) == (450, whole["drift"])
    assert summary["conformal"]["size"] == pytest.approx(whole["conformal"]["size"], rel=1e-5)
    assert summary["outliers"] == pytest.approx(whole["outliers"])
    for key, rows in whole["review"].items():
        assert [row["row"] for row in summary["review"][key]] == [row["row"] for row in rows]
    assert result.stderr.count("has 'chalk'") == 1


@pytest.mark.parametrize(("cell", "message"), [("wide", "'wide' in line 352"), ("1,25", "decimal")])
def test_a_late_fault_leaves_the_old_output(folder, tmp_path, monkeypatch, cell, message):
    monkeypatch.setattr("calmix._io.tables.read._MAX_BLOCK_ROWS", 100)
    frame = mixed_table(400).drop(columns="price").astype(str)
    faulty_rows = 350 if cell == "wide" else slice(300, None)
    frame.loc[faulty_rows, ["length", "width", "rain", "serial"]] = cell
    frame.to_csv(tmp_path / "new.csv", index=False)
    (tmp_path / "out.csv").write_text("old")
    before = contents(tmp_path)
    assert message in refusal(
        "predict", folder, tmp_path / "new.csv", "--out", tmp_path / "out.csv", "--overwrite"
    )
    assert contents(tmp_path) == before


def test_an_input_image_is_never_the_output(tmp_path):
    write_images(tmp_path / "photos", 3, size=8)
    image = next((tmp_path / "photos").glob("*/*"))
    assert "would overwrite" in refusal(
        "predict", SAVED / "2-fastnet", tmp_path / "photos", "--out", image, "--overwrite"
    )


def test_estimators_in_threads_are_as_one_after_another():
    frame = pd.DataFrame(flowers(100))

    def fit(seed):
        model = calmix.MixupClassifier("sk", epochs=2, random_state=seed)
        features = frame[["length", "width"]]
        return model.fit(features, frame["kind"]).predict_proba(features)

    alone = list(map(fit, range(3)))
    filters = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        assert np.array_equal(list(pool.map(fit, range(3))), alone)
    assert warnings.filters == filters


def test_a_full_gpu_and_a_missing_one_are_not_damage(monkeypatch, tmp_path):
    import torch

    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for call in (
        lambda **asked: calmix.load(SAVED / "2-fastnet", **asked),
        lambda **asked: calmix.train(flowers(), "kind", **asked),
    ):
        with pytest.raises(CalmixError, match=r"^accelerator='cuda' was asked for"):
            call(accelerator="cuda")
    monkeypatch.setattr("calmix._models.networks.pixel_scorer.restore_network", full)
    with pytest.raises(CalmixError, match="ran out of memory on the GPU"):
        calmix.load(SAVED / "2-fastnet")


def test_the_device_that_was_asked_for_is_used_and_named(monkeypatch, tmp_path):
    import torch

    always = functools.cache(lambda: True)  # torch reads __wrapped__
    monkeypatch.setattr(torch.backends.mps, "is_available", always)
    write_images(tmp_path / "photos", 30, size=8)
    asked = "--accelerator", "cpu", "--out"
    photos = tmp_path / "photos"
    trained = run_json("train", photos, "--epochs", 1, *asked, tmp_path / "run")
    assert trained["description"]["Device"] == "cpu"
    predicted = run_json("predict", tmp_path / "run", photos, *asked, tmp_path / "out.csv")
    assert predicted["device"] == "cpu"


@pytest.mark.renders
def test_letters_that_the_plots_font_lacks():
    with warnings.catch_warnings(action="error"):
        assert (
            "고양이"
            in calmix.audit(["猫", "고양이"] * 50, [0.3, 0.6] * 50, positive="고양이").to_html()
        )
