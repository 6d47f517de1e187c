"""A table as people save it gives the clean table's values, or a message that names the cause."""

import csv

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dask_rerank.errors import InputError
from dask_rerank.formats.columns import open_column
from dask_rerank.formats.id_lists import open_id_lists
from dask_rerank.formats.opening import open_source
from dask_rerank.storage.names import decoded
from tests.inputs.files import IDS, LABELS, ROWS, frame, write_text

TABLE = frame(id=IDS, label=LABELS)
CLEAN = TABLE.to_csv(index=False)
HEADER, *LINES = CLEAN.splitlines(keepends=True)

NAMED = {
    "clean": CLEAN,
    "pandas index": TABLE.to_csv(),
    "index saved twice": TABLE.reset_index(names="Unnamed: 0").to_csv(),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "tabs and decimal commas": TABLE.to_csv(index=False, sep="\t", decimal=","),
    "spaces": TABLE.to_string(index=False),
    "bars": TABLE.to_csv(index=False, sep="|"),
    "all quoted": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n", 5) + ",,,,,,,\n\n",
    "title": "Features, as of 2024\n\n" + CLEAN,
    "padded title": "Features,,,,,,,\nRows,70,,,,,,\n" + CLEAN,
    "comment header": "# " + CLEAN,
    "space after commas": CLEAN.replace(",", ", "),
    "trailing commas": HEADER + "".join(LINES).replace("\n", ",\n"),
    "other case": HEADER.upper() + "".join(LINES),
    "notes": TABLE.assign(note='a "b",\nc; d').to_csv(index=False),
    "a name column": TABLE.rename(columns={"id": "File name"}).to_csv(index=False),
    "numbered columns": pd.DataFrame(ROWS, IDS).assign(label=LABELS).to_csv(),
}


@pytest.mark.parametrize("form", NAMED)
def test_features_ids_and_labels_are_those_of_the_clean_table(form, tmp_path):
    path = write_text(tmp_path / "table.csv", NAMED[form])
    features, labels = open_source(path, "data"), open_column(path, "labels")
    assert_array_equal(features.read(), ROWS)
    assert_array_equal(labels.read(), LABELS)
    assert decoded(features.ids()).tolist() == decoded(labels.ids()).tolist() == IDS


BARE = pd.DataFrame(ROWS).to_csv(index=False, header=False)
UNNAMED = {
    "no header": BARE,
    "a title": "My features\n" + BARE,
    "numbered columns": pd.DataFrame(ROWS).to_csv(index=False),
    "numbered both ways": pd.DataFrame(ROWS).to_csv(),
    "decimal commas": BARE.replace(",", ";").replace(".", ","),
    "words first": pd.DataFrame(ROWS, IDS).to_csv(header=False, sep=" "),
}


@pytest.mark.parametrize("form", UNNAMED)
def test_no_row_is_lost_or_gained_without_names(form, tmp_path):
    path = write_text(tmp_path / "table.csv", UNNAMED[form])
    assert_array_equal(open_source(path, "data").read(), ROWS)


def with_cell(row, cell):
    table = TABLE.astype(object)
    table.loc[row, "f2"] = cell
    return table.to_csv(index=False)


REFUSALS = {
    "line 2 .*'n/a' in the column 'f2'": with_cell(0, "n/a"),
    "line 71 .*'' in the column 'f2'": with_cell(69, ""),
    "line 5 .*'1,234.5'": with_cell(3, "1,234.5"),
    "line 1 .*'oops'": "oops" + BARE[BARE.index(",") :],
    "line 1 .*''": BARE[BARE.index(",") :],
    "line 2 .*'\u2212": frame(-np.abs(ROWS)).to_csv(index=False).replace("-", "\u2212"),
    "line 72 .* 9 cells, and other rows have 8": CLEAN + LINES[0].replace("\n", ",1\n"),
    "line 72 .* 3 cells": CLEAN + "x,1,2.5",
    "line 72 .*totals": CLEAN + "Total,0,1,2,3,4,5,6",
    "line 72 .*'f0'": CLEAN + CLEAN,
    "line 72 .*'1.234'": NAMED["decimal commas"] + "x;1;1.234;1;1;1;1;1",
    "lines 1 and 2 .*header": HEADER + "-,-,mm,mm,mm,mm,mm,mm\n" + "".join(LINES),
    "'1,234' .*decimals or thousands": "a\tb\n1,234\t5\n12,000\t7\n",
    "column '0' .*ids or labels.*csv:-0": pd.DataFrame(ROWS).to_csv(header=False),
    "column '7' .*ids or labels": frame(id=IDS).assign(y=LABELS).to_csv(header=False, index=False),
    "counts 0, 1 .*header or data": pd.DataFrame(ROWS.astype(int)).to_csv(index=False),
    "line 2 .*'True' .*FILE:-sold": TABLE.assign(sold=True).to_csv(),
    "'f0' 2 times": CLEAN.replace("f1", "f0"),
    "no rows below": HEADER,
    "no columns of numbers": "colour,shape\nred,round\n",
    "line 3 .*no whole vector": 'vector\n"[1.5, 2]"\n"[1.5, ..., 2]"\n',
}


@pytest.mark.parametrize("message", REFUSALS)
def test_the_cause_is_named(message, tmp_path):
    with pytest.raises(InputError, match=message):
        open_source(write_text(tmp_path / "table.csv", REFUSALS[message]), "data").read()


def test_another_encoding_is_named(tmp_path):
    for encoding in ("cp1252", "utf-16"):
        (tmp_path / "table.csv").write_text(CLEAN, encoding)
        with pytest.raises(InputError, match="UTF-8"):
            open_source(tmp_path / "table.csv", "data").read()


@pytest.mark.parametrize(
    ("key", "columns"),
    [("f1..f3", [1, 2, 3]), ("f4,f0,f2", [4, 0, 2]), ("-f1", [0, 2, 3, 4, 5]), ("F[05]", [0, 5])],
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_key_chooses_columns(key, columns, suffix, tmp_path):
    getattr(TABLE, f"to_{suffix}")(path := tmp_path / f"table.{suffix}")
    assert_array_equal(open_source(f"{path}:{key}", "data").read(), ROWS[:, columns])
    with pytest.raises(InputError, match=r"no column 'f9'; it has .*id, label, f0"):
        open_source(f"{path}:f9", "data")


def test_a_column_that_serves_as_labels_is_no_feature(tmp_path):
    frame(grade=LABELS / 2).to_csv(path := tmp_path / "table.csv", index=False)
    source = open_source(path, "data", beside=[open_column(f"{path}:grade", "labels")])
    assert_array_equal(open_source(source.address, "data").read(), ROWS)


@pytest.mark.parametrize(
    ("text", "labels", "ids"),
    [
        ("3\n1\n3\n", [3, 1, 3], None),
        ("3.0e+00\n1.0e+00\n", [3, 1], None),
        ("label\ntabby cat\ndog\ntabby cat\n", ["tabby cat", "dog", "tabby cat"], None),
        ("007\n7\n", ["007", "7"], None),
        ("caf\u00e9\ncafe\u0301\n", ["café", "café"], None),
        ("a.jpg:0\nb.jpg:12\n", [0, 12], ["a.jpg", "b.jpg"]),
        ("a.jpg 4\nb.jpg 2\n", [4, 2], ["a.jpg", "b.jpg"]),
        ("image,breed\n010,pug\n011,pug\n", ["pug", "pug"], ["010", "011"]),
        (",0\n0,cat\n1,dog\n", ["cat", "dog"], None),
        (
            "PSB 1\r\n3 3\r\n\r\nall 0 0 ant all 2\n9 4\nbee all 1 7",
            ["ant", "ant", "bee"],
            [9, 4, 7],
        ),
    ],
)
def test_labels(text, labels, ids, tmp_path):
    path = write_text(tmp_path / ("x.cla" if text.startswith("PSB") else "x.txt"), text)
    source = open_column(path, "labels")
    assert source.read().tolist() == labels
    assert (source.ids() if ids is None else decoded(source.ids()).tolist()) == ids


def test_ranked_lists_are_whole_numbers_and_short_ones_are_padded(tmp_path):
    source = open_id_lists(write_text(tmp_path / "x.txt", "0 2 1 \r\n1 0 2\n2 1 0\n\n"), "ranked")
    assert (source.dtype, source.read().tolist()) == (np.int64, [[0, 2, 1], [1, 0, 2], [2, 1, 0]])
    source = open_id_lists(write_text(tmp_path / "x.txt", "4\n\n1,2\n"), "ranked")
    assert source.read().tolist() == [[4, -1], [-1, -1], [1, 2]]
    with pytest.raises(InputError, match=r"line 2 .*row numbers"):
        open_id_lists(write_text(tmp_path / "x.txt", "4 5\n1 2.5\n"), "ranked").read()
