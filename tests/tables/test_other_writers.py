"""Files as polars, R, Spark and a logger in mid-line leave them."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import refusal, run_json

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")


def log(rows=300):
    rng = np.random.default_rng(0)
    risk = rng.uniform(0.05, 0.95, rows).round(4)
    return pd.DataFrame(
        {
            "time": np.arange(rows) + 1000 - (rows - 1),  # It ends at 1000.
            "site": np.resize(["Oslo", "Malmö"], rows),
            "label": (rng.random(rows) < risk).astype(int),
            "p_1": risk,
        }
    )


def monitored(path):
    """Return the monitor's periods, and its whole report as text."""
    report = run_json("monitor", path, "--time", "time")
    return report["periods"], json.dumps(report)


def audited(path):
    return run_json("audit", path)["metrics"]


def refusals(path):
    return [
        refusal("audit", path),
        refusal("monitor", path, "--time", "time"),
        refusal("train", path, "--target", "label", "--out", path.with_name("run")),
    ]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "log.parquet"
    log().to_parquet(path)
    return path


def write_parts(folder, *tables):
    folder.mkdir(parents=True, exist_ok=True)
    for number, table in enumerate(tables):
        parquet.write_table(pa.table(table), folder / f"part-{number}.parquet")
    return folder


def halves(name, first, second):
    """Return the log in two parts, each with its own values in one column."""
    frame = log()
    parts = [pa.table(frame[:150].to_dict("list")), pa.table(frame[150:].to_dict("list"))]
    if name in frame:
        parts = [part.drop_columns(name) for part in parts]
    return [
        part.append_column(name, values if len(values) > 1 else pa.repeat(values[0], 150))
        for part, values in zip(parts, (first, second), strict=True)
    ]


@pytest.mark.parametrize(
    "marker",
    [
        "_delta_log/00000000000000000000.json",
        "metadata/v1.metadata.json",
        ".hoodie/hoodie.properties",
        "snapshot/snapshot-1",
    ],
)
@pytest.mark.parametrize("given", ["table", "table/data/year=2025"])
def test_a_table_format_is_refused(marker, given, tmp_path):
    write_parts(tmp_path / "table/data/year=2025", log())
    (tmp_path / "table" / marker).parent.mkdir()
    (tmp_path / "table" / marker).write_text("{}")
    for message in refusals(tmp_path / given):
        assert "deleted rows" in message


def test_a_delta_table_inside_the_folder_is_refused_and_one_beside_it_is_not(clean, tmp_path):
    (write_parts(tmp_path / "delta", log()) / "_delta_log").mkdir()
    write_parts(tmp_path / "export", log())
    assert "Delta Lake" in refusal("audit", tmp_path)
    assert audited(tmp_path / "export") == audited(clean)


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("note", pa.array([7]), pa.array(["seven"])),
        ("note", pa.array([[7]]), pa.array(["seven"])),
        ("note", pa.array([{"a": 1}]), pa.array([{"a": "b"}])),
        ("note", pa.array([2**60 + 1]), pa.array([0.5])),
        ("note", pa.array([0], pa.timestamp("s")), pa.array([0], pa.timestamp("s", "UTC"))),
        ("note", pa.array(["a"] * 150).dictionary_encode(), pa.array(["b"])),
        ("p_1", pa.array(log().p_1[:150]), pa.array(log().p_1[150:].astype(str))),
        ("label", pa.array(log().label[:150] > 0), pa.array(log().label[150:] * 1.0)),
    ],
)
def test_a_column_may_change_its_type(name, first, second, clean, tmp_path):
    folder = write_parts(tmp_path / "log", *halves(name, first, second))
    assert monitored(folder)[0] == monitored(clean)[0]


def test_a_column_that_no_type_holds_is_refused_if_it_is_used(tmp_path):
    folder = write_parts(tmp_path / "log", *halves("label", pa.array([True]), pa.array(["late"])))
    for message in refusals(folder):
        assert "bool in 'part-0.parquet' and string in 'part-1.parquet'" in message


def test_partition_keys_may_also_be_stored_in_the_files(tmp_path):
    pl.from_pandas(log().assign(year=2025)).write_parquet(tmp_path, partition_by=["year", "site"])
    assert run_json("audit", tmp_path, "--group", "site")["rows"] == 300


@pytest.mark.parametrize(
    ("last_column", "last_line"),
    [
        ("p_1", b"10"),
        ("p_1", b"1000,Malm\xc3"),
        ("p_1", b'1000,"Malm'),
        ("p_1", b'1000,"two\nli'),
        ("p_1", b"1000,Oslo,1,"),
        ("p_1", b"1000,Oslo,1,0"),
        ("p_1", b"1000,Oslo,1,0.7"),
        ("time", b"Oslo,1,0.7312,100"),
        ("site", b"1000,1,0.7312,Osl"),
    ],
)
def test_a_half_written_last_line_is_left_out_of_a_log(last_column, last_line, tmp_path):
    frame = log()[:-1]
    frame[last_column] = frame.pop(last_column)
    text = frame.to_csv(index=False).encode()
    (tmp_path / "clean.csv").write_bytes(text)
    (tmp_path / "cut.csv").write_bytes(text + last_line)
    result, said = monitored(tmp_path / "cut.csv")
    assert result == monitored(tmp_path / "clean.csv")[0]
    assert "1 partial line: line 301" in said


@pytest.mark.parametrize("n_cut", [0, 1, 3, 30])
def test_a_last_record_of_json_is_read_only_if_it_is_complete(n_cut, tmp_path):
    text = "\n".join(map(json.dumps, log().to_dict("records")))
    (tmp_path / "log.jsonl").write_text(text[: len(text) - n_cut])
    report = run_json("monitor", tmp_path / "log.jsonl", "--time", "time")
    assert report["rows"] == 300 - bool(n_cut)
    assert ("partial line" in json.dumps(report)) == bool(n_cut)


@pytest.mark.parametrize("last_column", ["p_1", "label", "site"])
def test_a_complete_last_row_needs_no_line_ending(last_column, tmp_path):
    frame = log()
    frame[last_column] = frame.pop(last_column)
    (tmp_path / "log.csv").write_text(frame.to_csv(index=False, float_format="%.4f").strip())
    assert run_json("monitor", tmp_path / "log.csv", "--time", "time")["rows"] == 300


def test_a_file_that_ends_inside_a_number_is_refused(clean, tmp_path):
    text = log().to_csv(index=False, float_format="%.4f").strip()
    (tmp_path / "t.csv").write_text(text)
    assert audited(tmp_path / "t.csv") == audited(clean)
    (tmp_path / "t.csv").write_text(text[:-2])
    assert "cut short: line 301" in refusal("audit", tmp_path / "t.csv")


def test_a_stray_quote_in_a_log_does_not_pass_for_a_partial_line(tmp_path):
    text = log().to_csv(index=False).strip().replace("990,", '990,"')
    (tmp_path / "log.csv").write_text(text)
    assert "never closed" in refusal("monitor", tmp_path / "log.csv", "--time", "time")


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["Oslo", "Malmö"])])
@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_the_categories_of_polars_are_read(writer, dtype, clean, tmp_path):
    frame = pl.from_pandas(log()).with_columns(pl.col("site").cast(dtype))
    path = tmp_path / ("t.parquet" if "parquet" in writer else "t.arrow")
    getattr(frame.with_columns(sites=pl.concat_list("site")), writer)(path)
    assert monitored(path)[0] == monitored(clean)[0]
    groups = run_json("audit", path, "--group", "site")["groups"]
    assert groups == run_json("audit", clean, "--group", "site")["groups"]


@pytest.mark.parametrize(
    ("separator", "mark", "row_names"),
    [(";", '"', True), (";", "", True), ("\t", '"', True), (" ", '"', True), (" ", '"', False)],
)
def test_write_table_from_r_may_have_decimal_commas(separator, mark, row_names, clean, tmp_path):
    lines = [[f"{mark}{name}{mark}" for name in ("label", "p_1")]]
    for row in log().itertuples():
        names = [f"{mark}{row.Index + 1}{mark}"] if row_names else []
        lines.append([*names, str(row.label), str(row.p_1).replace(".", ",")])
    (tmp_path / "t.txt").write_text("".join(separator.join(line) + "\n" for line in lines))
    assert audited(tmp_path / "t.txt") == audited(clean)
