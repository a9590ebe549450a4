"""Files as people really save them: other formats, other spellings, and cells that are not data."""

import bz2
import datetime
import gzip
import io
import lzma
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from support import describe, flowers, prepare, read_csv, refusal, run, write_csv

import calmix
from calmix import CalmixError, CalmixWarning

FRAME = pd.DataFrame(flowers(60)).drop(columns="price").astype({"length": float})
FRAME["width"] = pd.to_numeric(FRAME["width"])
CSV = FRAME.to_csv(index=False).encode()


@pytest.fixture(scope="module")
def model():
    return calmix.train(FRAME, "kind", method="none", epochs=2)


def csv_file(tmp_path, text):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    return tmp_path / "t.csv"


def warnings_of(data, target, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        prepare(data, target, **options)
    return " ".join(str(one.message) for one in caught if one.category is CalmixWarning)


def archive(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in files.items():
            file.writestr(name, content)
    return path


def workbook(path, rows, change=lambda book: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(path)
    return path


def parquet_folder(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    FRAME[:3].assign(width=None).astype({"width": object}).iloc[:0].to_parquet(
        path / "part-0.parquet", index=False
    )
    FRAME[:30].to_parquet(path / "part-1.parquet", index=False)
    FRAME[30:].to_parquet(path / "part-2.parquet", index=False)


WRITERS = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(CSV)),
    "t.CSV.BZ2": lambda path: path.write_bytes(bz2.compress(CSV)),
    "t.csv.xz": lambda path: path.write_bytes(lzma.compress(CSV)),
    "t.csv.zst": lambda path: path.write_bytes(pa.compress(CSV, "zstd", asbytes=True)),
    "t.zip": lambda path: archive(
        path, {"data/t.csv": CSV, "__MACOSX/data/._t.csv": b"x", "data/.DS_Store": b""}
    ),
    "typed.zip": lambda path: archive(path, {"t.parquet": FRAME.to_parquet()}),
    "t.feather": FRAME.to_feather,
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "t.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "folder": parquet_folder,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(name, model, tmp_path):
    WRITERS[name](tmp_path / name)
    assert np.array_equal(
        model.predictor.predict_proba(tmp_path / name), model.predictor.predict_proba(FRAME)
    )
    assert describe(tmp_path / name, "kind") == describe(FRAME, "kind")


def test_an_arrow_table_and_a_partitioned_folder(model, tmp_path):
    expected = model.predictor.predict_proba(FRAME)
    table = pa.Table.from_pandas(FRAME.astype({"soil": "category"}))
    assert np.array_equal(model.predictor.predict_proba(table), expected)
    assert describe(table, "kind") == describe(FRAME, "kind")
    FRAME.to_parquet(tmp_path / "parts", partition_cols=["soil"])
    order = np.argsort(FRAME["soil"].to_numpy(str), kind="stable")
    assert model.predictor.predict_proba(tmp_path / "parts") == pytest.approx(expected[order])


@pytest.mark.parametrize("name", ["out.csv.gz", "out.tsv.bz2", "out.feather"])
def test_output_is_what_its_name_says(name, model, tmp_path):
    model.save(tmp_path / "run")
    (tmp_path / "in.csv").write_bytes(CSV)
    run("predict", tmp_path / "run", tmp_path / "in.csv", "--out", tmp_path / name)
    out = tmp_path / name
    written = (
        pd.read_feather(out)
        if "feather" in name
        else pd.read_csv(out, sep="\t" if "tsv" in name else ",")
    )
    assert list(written["label"]) == list(FRAME["kind"])
    assert ".csv.gz" in refusal(
        "predict", tmp_path / "run", tmp_path / "in.csv", "--out", tmp_path / "out.zip"
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv.gz", gzip.compress(CSV)[:200], "Cannot read"),
        ("t.csv.gz", CSV, "Cannot read"),
        ("t.csv.xz", CSV, "Cannot read"),
        ("t.zip", CSV, "Cannot read"),
        ("t.feather", CSV, "Cannot read"),
        ("t.json", FRAME.to_json(orient="records").encode(), "one record on each line"),
    ],
    ids=range(6),
)
def test_damaged_files(name, content, message, model, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(CalmixError, match=message):
        model.predictor.predict(tmp_path / name)


def test_an_archive_of_several_tables(model, tmp_path):
    with pytest.raises(CalmixError, match=r"'a\.csv', 'b\.csv'.*Unpack"):
        model.predictor.predict(archive(tmp_path / "t.zip", {"a.csv": CSV, "b.csv": CSV}))


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("name", [None, "number"])
def test_a_saved_index_is_not_a_feature(suffix, name, tmp_path):
    kept = FRAME[FRAME["length"] > 4].rename_axis(name)
    getattr(kept, f"to_{suffix}")(tmp_path / f"t.{suffix}")
    description = describe(tmp_path / f"t.{suffix}", "kind")
    assert description["Numbers"] == "'length', 'width'"
    assert "index" in description["Left out"]


@pytest.mark.parametrize(
    "text", ["a;p\nx;1.250 €\ny;980 €\n", "a;p\nx;1.250\ny;980\n", "a,p\nx,€1.250\ny,€980\n"]
)
def test_a_point_that_may_group_thousands(reader, text, tmp_path):
    with pytest.raises(CalmixError, match=r"1\.250.*line 2.*decimal"):
        reader.numbers(csv_file(tmp_path, text), "p")
    assert reader.numbers(csv_file(tmp_path, text), "p", decimal=",") == [1250, 980]
    assert reader.numbers(csv_file(tmp_path, text), "p", decimal=".") == [1.25, 980]


@pytest.mark.parametrize(
    "text", ["a,p\nx,1.250\ny,980\n", "a;p\n0.5;1.250\n1;980\n", "a;p\nx;1.25\ny;980\n"]
)
def test_a_point_that_is_plainly_decimal(reader, text, tmp_path):
    assert reader.numbers(csv_file(tmp_path, text), "p") == [1.25, 980]


@pytest.mark.parametrize("decimal", [".", ","])
def test_a_run_remembers_what_its_points_meant(decimal, tmp_path):
    lines = [f"{1 + row % 9}.{100 + 7 * row} €;{'ab'[row % 9 > 4]}\n" for row in range(60)]
    (tmp_path / "t.csv").write_text("p;y\n" + "".join(lines), encoding="utf-8")
    (tmp_path / "one.csv").write_text("p;y\n7.142 €;b\n", encoding="utf-8")
    model = calmix.train(
        tmp_path / "t.csv", "y", decimal=decimal, method="none", epochs=2
    ).predictor
    meant = {"p": [7.142 if decimal == "." else 7142]}
    assert np.array_equal(model.predict_proba(tmp_path / "one.csv"), model.predict_proba(meant))


def test_durations_are_seconds(reader, tmp_path):
    def read(source):
        return reader.numbers(source, "d", std="s")

    def read_cells(*cells):
        return read(write_csv(tmp_path / "t.csv", {"d": cells, "s": [1] * len(cells)}))

    seconds = [5400, 93900, 0, 59.5]
    assert read_cells("1:30:00", "26:05:00", "0", "00:00:59.5") == seconds
    assert read_cells("8:30", "-0:15") == [30600, -900]
    assert read_cells("1:23.4") == [83.4]
    spans = [datetime.timedelta(seconds=value) for value in seconds]
    book = workbook(tmp_path / "t.xlsx", [["d", "s"], *([span, 1] for span in spans)])
    columns = {"d": spans, "s": [1] * 4}
    pd.DataFrame(columns).to_csv(tmp_path / "pandas.csv")
    for source in (book, pd.DataFrame(columns), columns, tmp_path / "pandas.csv"):
        assert read(source) == seconds

    def as_clock(book):
        for cell in book.active["A"]:
            cell.number_format = "h:mm:ss"

    rows = [["d", "s"], [1.5 / 24, 1], [26.5 / 24, 1]]
    assert read(workbook(tmp_path / "clock.xlsx", rows, as_clock)) == [5400, 95400]
    with pytest.raises(CalmixError, match="'59:30' in line 4"):
        read_cells("1:00:10", "1:02:00", "59:30")
    data = flowers(60) | {"took": [f"{row % 30}:{row:02}:00" for row in range(60)]}
    assert "'took'" in describe(data, "kind")["Numbers"]


@pytest.mark.parametrize("trained", [(False, True), (0, 1), ("No", "Yes")])
def test_yes_and_no_in_any_spelling(trained):
    data = flowers(80)
    flags = [int(soil == "clay") for soil in data.pop("soil")]
    model = calmix.train(
        data | {"clay": [trained[flag] for flag in flags]}, "kind", method="none", epochs=2
    ).predictor
    spellings = [trained, (False, True), (0, 1), (0.0, 1.0), ("FALSE", "TRUE"), ("no", "yes")]
    answers = [
        model.predict_proba(data | {"clay": [pair[flag] for flag in flags]}) for pair in spellings
    ]
    assert all(np.array_equal(answer, answers[0]) for answer in answers)


@pytest.mark.parametrize(
    ("marker", "scale"), [(-200, 1), (-200, 500), (-999, 1), (9999, 1), (-1, 0.01)]
)
def test_a_marker_of_missing_values(marker, scale):
    rng = np.random.default_rng(0)
    values = np.where(rng.random(200) < 0.15, marker, scale * rng.gamma(2, 1, 200))
    data = {"x": rng.normal(size=200), "v": values}
    assert f"'v' is {marker} in {np.sum(values == marker)} rows" in warnings_of(data, "x")
    with pytest.raises(CalmixError, match=f"If that means missing, pass na='{marker}'"):
        prepare(data, "v")
    for target in "xv":
        assert "far from" not in warnings_of(data, target, na=[str(marker)]) + warnings_of(
            data, target, na=""
        )
    with pytest.raises(CalmixError, match="is -999"):
        prepare({"x": data["x"], "y": rng.choice([0, 1, -999], 200)}, "y")


def test_ordinary_columns_are_not_suspected():
    rng = np.random.default_rng(0)
    draws = [
        rng.poisson(np.exp(rng.normal(1, 1.2, 400))),
        rng.lognormal(5, 2, 400).round(),
        rng.lognormal(5, 1, 400) * (rng.random(400) < 0.3),
        rng.normal(0, 30, 400).round(),
        rng.normal(50, 12, 400).round().clip(18, 99),
        rng.choice([-1, 0, 1], 400),
        rng.choice([1, 2, 3, 4, 5], 400),
    ]
    for values in draws:
        assert not warnings_of({"x": rng.normal(size=400), "y": values}, "y")


@pytest.mark.parametrize(("label", "factor"), [("Total", 0.01), ("Grand total:", 1), ("", 1)])
def test_a_row_of_totals_is_named(label, factor, tmp_path):
    data = flowers(60)
    last = {"soil": label, "price": f"{factor * sum(map(float, data['price'])):.2f}"}
    path = write_csv(
        tmp_path / "t.csv", {name: [*cells, last.get(name, "")] for name, cells in data.items()}
    )
    assert "line 62 of" in next(
        one for one in warnings_of(path, "price").split(". ") if "totals" in one
    )


def test_class_ids_that_could_be_amounts():
    x = np.random.default_rng(0).normal(size=900)
    ids = np.arange(150).repeat(6)
    with pytest.raises(CalmixError, match="task='classification'"):
        prepare({"x": x, "y": ids}, "y")
    assert "task='classification'" in warnings_of({"x": x, "y": 1000 + 7 * ids}, "y")
    assert not warnings_of({"x": x, "y": ids}, "y", task="regression")


def test_merged_cells(reader, tmp_path):
    def merged(rows, cells):
        return workbook(tmp_path / "t.xlsx", rows, lambda book: book.active.merge_cells(cells))

    header = ["long", "wide", "town"]
    rows = [header, [1, 2, "a"], [3, 4, "b"]]
    path = merged([["Size", None, "town"], *rows], "A1:B1")
    with pytest.raises(CalmixError, match=r"merged cells at A1:B1.*skip_rows=1"):
        reader.frame(path, "long")
    assert reader.names(path, "long", skip_rows=1) == header
    assert reader.names(merged([["Sizes"], *rows], "A1:C1"), "long") == header
    with pytest.warns(CalmixWarning, match="merged cells at C2:C3"):
        frame = reader.frame(merged(rows, "C2:C3"), "long", keep="town")
    assert frame["town"].tolist() == ["a", "a"]
    with pytest.raises(CalmixError, match="A2:B2, and their value could belong to any"):
        reader.frame(merged([header, [0, None, "a"], [3, 4, "b"]], "A2:B2"), "long")
    with pytest.raises(CalmixError, match="A2:B2, and their value could belong to any"):
        reader.frame(merged(rows, "A2:B2"), "long")


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheets(reader, state, tmp_path):
    def hide(book):
        sheet = book.create_sheet("lookup")
        sheet.append(["key", "value"]), sheet.append([1, 2])
        sheet.sheet_state = state

    path = workbook(tmp_path / "t.xlsx", [["a", "b"], [1, 2]], hide)
    with pytest.warns(CalmixWarning, match="hidden sheets: 'lookup'"):
        assert reader.names(path, "a") == ["a", "b"]
    assert reader.names(path, "key", sheet="lookup") == ["key", "value"]


def test_dates_kept_as_serial_numbers():
    data = flowers(60)
    assert "serial numbers" in warnings_of(
        data | {"Order date": 45000 + np.arange(60) // 2}, "kind"
    )
    days = [str(datetime.date(2024, 1, 1) + datetime.timedelta(day)) for day in range(60)]
    model = calmix.train(data | {"day": days}, "kind", method="none", epochs=1).predictor
    with pytest.raises(CalmixError, match="serial number"):
        model.predict(data | {"day": 45292 + np.arange(60)})


def far_cell_in_ods(path):
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    rows = (
        f"<table:table-row>{cell}</table:table-row>"
        '<table:table-row table:number-rows-repeated="900000"/>'
        '<table:table-row><table:table-cell table:number-columns-repeated="99"/>'
        f"{cell}</table:table-row>"
    )
    archive(path, {"content.xml": f'<table:table table:name="a">{rows}</table:table>'})


def huge_header(path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**11, 10)}
    )
    archive(path, {"probs.npy": header.getvalue(), "labels.npy": header.getvalue()})


def far_cell(path):
    workbook(path, [["label", "p_1"], [1, 0.5]], lambda book: book.active.cell(1_000_000, 100, "x"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on memory")
@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("t.xlsx", far_cell, "CV1000000"),
        ("t.ods", far_cell_in_ods, "CV900002"),
        ("t.npz", huge_header, "fits in memory"),
        (
            "t.csv.gz",
            lambda path: path.write_bytes(gzip.compress(bytes(2**24)) * 200),
            "unpacks to over",
        ),
    ],
    ids=["xlsx", "ods", "npz", "gz"],
)
def test_a_small_file_that_claims_to_be_huge(name, write, message, tmp_path):
    write(tmp_path / name)
    limit = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)); "
        "import calmix.cli as c; c.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", limit, "audit", tmp_path / name], capture_output=True, text=True
    )
    assert done.returncode == 2
    assert message in done.stderr


def test_labels_in_another_spelling(tmp_path):
    data = flowers(60)
    data["kind"] = [kind == "rose" for kind in data["kind"]]
    calmix.train(data, "kind", method="none", epochs=1, out=tmp_path / "run")
    new = write_csv(tmp_path / "new.csv", data | {"kind": list(map(int, data["kind"]))})
    run("predict", tmp_path / "run", new, "--out", tmp_path / "out.csv")
    assert read_csv(tmp_path / "out.csv")["label"] == list(map(str, data["kind"]))


def write_ods(path, rows):
    def cell(value):
        text = f"<text:p>{value}</text:p>"
        return f'<table:table-cell office:value-type="string">{text}</table:table-cell>'

    body = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    files = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest:manifest></manifest:manifest>",
        "content.xml": f'<table:table table:name="a">{body}</table:table>',
    }
    return archive(path, files)


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize(("name", "write"), [("t.ods", write_ods), ("t.xlsx", workbook)])
def test_each_kind_of_workbook_is_read(name, write, model, tmp_path):
    rows = [list(FRAME.columns), *FRAME.astype(object).fillna("").to_numpy().tolist()]
    path = write(tmp_path / name, rows)
    expected = model.predictor.predict_proba(FRAME)
    assert model.predictor.predict_proba(path) == pytest.approx(expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_total_from_before_a_filter_is_found_whatever_its_sign(sign):
    rng = np.random.default_rng(0)
    data = {
        "shop": ["north", "south"] * 30 + ["Total"],
        "x": sign * np.append(rng.uniform(1, 2, 60), 500),
        "balance": sign * np.append(rng.uniform(1, 2, 60), 700),
    }
    assert "totals" in warnings_of(data, "balance")


@pytest.mark.parametrize("template", ["A{:04}", "{}"])
def test_a_few_blank_ids_do_not_hide_duplicates(template):
    frame = pd.concat([pd.DataFrame(flowers(100))] * 2).drop(columns="price")
    ids = [template.format(7 * number) for number in range(200)]
    complete = warnings_of(frame.assign(order_id=ids), "kind")
    assert "100" in complete
    assert warnings_of(frame.assign(order_id=["", "", *ids[2:]]), "kind") == complete
