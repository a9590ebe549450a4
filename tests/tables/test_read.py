"""One small table in many spellings, read through a model that predicts it."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import read_csv, run, run_json

import calmix
from calmix import CalmixError, CalmixWarning

CLEAN = "size,town,y\n1.5,São Paulo,a\n-2,Oslo,b\n1000.25,,a\n"
FRAME = pd.DataFrame(
    {"size": [1.5, -2, 1000.25], "town": ["São Paulo", "Oslo", None], "y": ["a", "b", "a"]}
)

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")


@pytest.fixture(scope="module")
def model():
    """A network, so that any change in `size` changes the prediction."""
    rng = np.random.default_rng(0)
    size = rng.uniform(-100, 1100, 100)
    data = {"size": size, "cost": size + rng.normal(0, 200, 100)}
    return calmix.train(data, "cost", model="mlp", method="none", epochs=2).predictor


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return tmp_path / "t.csv"

    return write


def assert_read_as_clean(model, source, **options):
    result = model.predict_frame(source, keep="town", **options).dropna(subset="mean")
    assert result["mean"].tolist() == model.predict({"size": [1.5, -2, 1000.25]}).tolist()
    assert result["mean"].nunique() == 3
    assert result.iloc[:, 0].replace("NA", "").tolist() == ["São Paulo", "Oslo", ""]
    with pytest.raises(CalmixError, match=r"(?i)from 'size', 'town', 'y'\.$"):
        model.predict_frame(source, keep="unknown", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1000", "1.000"),
        CLEAN.replace("1000.25", '"1,000.25"').replace("-", "−"),
        CLEAN.replace("-2", "(2)"),
        CLEAN.replace("-2", "2-"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("Oslo", '"Oslo"').replace(",,", ",NA,"),
        CLEAN.replace("size,town", "SIZE,Town"),
        CLEAN.replace("ã", "a\u0303"),
        "Sizes by town\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", ").replace("1000.25", ' "1,000.25"').replace("Oslo", '"Oslo"'),
        CLEAN.replace("b\n", "b,,\n"),
    ],
)
def test_the_same_as_the_clean_file(model, save, text):
    assert_read_as_clean(model, save(text))


def test_a_separator_need_not_be_ascii(model, save):
    assert_read_as_clean(model, save(CLEAN.replace(",", "§")), sep="§")


def test_other_formats(model, tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet")
    for source in (
        FRAME,
        FRAME.astype({"town": "category"}),
        FRAME.to_dict("list"),
        tmp_path / "t.parquet",
    ):
        assert_read_as_clean(model, source)


def test_workbooks(model, tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME.to_excel(book, sheet_name="data", index=False)
        FRAME[:1].to_excel(book, sheet_name="notes")
    assert_read_as_clean(model, tmp_path / "t.xlsx", sheet="data")
    with pytest.raises(CalmixError, match="sheet="):
        model.predict_frame(tmp_path / "t.xlsx")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_not_guessed(model, save, encoding):
    with pytest.raises(CalmixError, match="encoding="):
        model.predict_frame(save(CLEAN, encoding))
    assert_read_as_clean(model, save(CLEAN, encoding), encoding=encoding)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("size,y\n", "no rows"),
        ("size,size\n1,2\n", "more than one column named 'size'"),
        ("size,y\n1,a\n2,5,b\n", "Line 3 .* unnamed"),
        pytest.param(",size\n" + ",1\n" * 70 + "x,2\n", "Line 72 .* unnamed", id="late first cell"),
        ("size,y,z\n1,a,b\n2,a\n", "Line 3 .* 2 cells"),
        ('size,y\n1,"a\n2,b\n3,c\n', "line 2 .* quote"),
        ('size,y\n1,"a\n2,b\n3,"c"\n', "line 2 .* quote"),
        ('size,y\n1,a\n2,"b', "line 3 .* quote"),
        pytest.param(f"size,y\n1,a\n2,{'b' * 131_073}\n", "line 3 .* 131,072", id="long cell"),
        pytest.param("size" + ",y" * 25_000 + "\n1", "25,001 columns", id="many columns"),
        ('size,y\n1,"a\n\nb"\nten,b\n', "'ten' in line 5"),
        ("size,y\n1,a\nten,b\n", "'size' .* 'ten' in line 3"),
        ("size,y\n1,a\ninf,b\n", "'inf' in line 3"),
        ("size;y\n1,234;a\n5,678;b\n", "decimal=','"),
        ("Exported,today\nsize,y\n1,a\n", "skip_rows=1"),
        ("sise,y\n1,a\n", "Did you mean 'sise'"),
    ],
)
def test_a_fault_is_named(model, save, text, message):
    with pytest.raises(CalmixError, match=message):
        model.predict_frame(save(text))


def test_a_repeated_header_is_left_out_with_a_warning(model, save):
    with pytest.warns(CalmixWarning, match="Line 5"):
        assert model.predict_frame(save(CLEAN * 2))["mean"].count() == 6


def test_labels_stay_as_typed_and_an_exact_name_wins(model, save):
    labels = ["hid", "hId", "007", "7", "None", "+", "-"]
    path = save("y,Y,size\n" + "".join(f"{label},other,1\n" for label in labels))
    result = model.predict_frame(path, keep=["y", "Y"])
    assert result["y"].tolist() == labels
    assert set(result["Y"]) == {"other"}


def test_markers_of_missing_values(model, save):
    result = model.predict_frame(save("size,code\n-999,NA\n?,x\n"), na="-999")
    assert result["mean"].tolist() == model.predict({"size": [None, None]}).tolist()
    path = save("size,code\n-999,NA\n?,x\n")
    with pytest.raises(CalmixError, match=r"'\?' in line 3"):
        model.predict_frame(path, na="")
    path = save("label,p_1,code\n" + "0,0.4,NA\n1,0.6,x\n1,0.6,NA\n0,0.4,x\n" * 30)
    groups = run_json("audit", path, "--group", "code", "--na", "")["groups"]
    assert sorted(group["group"] for group in groups) == ["NA", "x"]


def test_floats_with_nan_and_null_in_several_chunks_can_be_read_as_categories():
    sizes = pa.chunked_array([[1.0, np.nan, None] * 30] * 2)
    report = calmix.audit([0, 1] * 90, [0.4, 0.6] * 90, features=pa.table({"zip": sizes}))
    assert report.to_dict()["rows"] == 180


def is_clean(text):
    """Return whether reading keeps the text: it strips spaces, and a quote before a formula."""
    return bool(text) and text == text.strip() and not re.match("'+[-=+@]", text)


@given(st.lists(st.text("=+-@'\",;\n a1é", max_size=5).filter(str.strip), min_size=1, max_size=6))
def test_written_text_is_no_formula_and_reads_back(reader, tmp_path_factory, texts):
    source = tmp_path_factory.getbasetemp() / "texts.parquet"
    path = source.with_name("written.csv")
    pd.DataFrame({"=name": texts, "p": 0.1 + 0.2}).to_parquet(source)
    columns = ["--mean", "p", "--std", "p", "--keep", "=name"]
    run("predict", reader.folder, source, *columns, "--out", path, "--overwrite")
    read_back = reader.frame(path, "mean", keep="=name")
    assert read_back["=name"].equals(reader.frame(source, "p", keep="=name")["=name"])
    for text, actual in zip(texts, read_back["=name"], strict=True):
        assert actual == text or not is_clean(text)
    assert (read_back["mean"] == 0.1 + 0.2).all()
    assert not any(cell.startswith(("=", "@", "+a", "-a")) for cell in read_csv(path)["'=name"])


@pytest.mark.parametrize("n_rows", [3, 70])
@pytest.mark.parametrize(("sep", "size"), [(" ", "1.5"), (",", "1.5"), (";", "1,5")])
def test_a_repeated_header_above_row_names_is_left_out(model, save, n_rows, sep, size):
    rows = [f'"{number}"{sep}{size}{sep}"a"\n' for number in range(1, n_rows + 1)]
    export = f'"size"{sep}"y"\n' + "".join(rows)
    with pytest.warns(CalmixWarning, match=f"Line {n_rows + 2} .* repeats the header"):
        predicted = model.predict(save(export * 2))
    expected = model.predict({"size": [1.5]})[0]
    assert predicted[np.isfinite(predicted)] == pytest.approx([expected] * 2 * n_rows, rel=1e-4)
