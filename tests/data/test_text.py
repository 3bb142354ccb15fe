import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.utils import murmurhash3_32

from ood_jax.data import Dataset, NGrams, Rows, table_dataset
from ood_jax.data.tables import read_cells
from ood_jax.errors import InputError

GRAMS = NGrams(256)
TEXTS = ['He said "no", twice.\nThen left', "NA", "", "007", "n/a", "=1+1", "Très bien", "Total"]


def hashed(words):
    x = np.zeros(GRAMS.features)
    for gram in [*words, *map(" ".join, itertools.pairwise(words))]:
        x[abs(murmurhash3_32(gram)) % len(x)] = 1
    return x / max(np.linalg.norm(x), 1)


@given(
    st.lists(
        st.sampled_from(
            ["good", "not", "don't", "été", "हिन्दी", "جيدًا", "می\u200cرود", "好", "!", "42"]
        )
    )
)
def test_ngrams_are_the_hashed_words_and_pairs(words):
    (x,) = GRAMS.inputs(GRAMS.encode(["  \n".join(words).upper()]).rows)
    assert_allclose(x, hashed(words), rtol=1e-6)


def test_words_need_no_spaces_between_them():
    (x,) = GRAMS.inputs(GRAMS.encode(["Don\u2019t,不好'ok'"]).rows)
    assert_allclose(x, hashed(["don't", ",", "不", "好", "'", "ok", "'"]), rtol=1e-6)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx", "t.parquet"])
def test_texts_are_read_as_they_are_written(name, tmp_path):
    frame = pd.DataFrame({"Review": TEXTS, "y": [0, 1] * 4, "price": np.arange(8) / 4})
    writers = {"xlsx": frame.to_excel, "parquet": frame.to_parquet}
    if name == "t.xlsx":  # A spreadsheet would compute it.
        frame.loc[5, "Review"] = "1+1"
    options = {"sep": "\t"} if name == "t.tsv" else {}
    writers.get(name[2:], frame.to_csv)(tmp_path / name, index=False, **options)
    dataset = table_dataset(read_cells(tmp_path / name), label="y", text="review")
    assert dataset.texts.tolist() == frame["Review"].tolist()
    assert dataset.x.tolist() == frame[["price"]].to_numpy().tolist()
    assert dataset.columns[0][:4] == ("Review", "text", "text", 1)


@pytest.mark.parametrize(
    "texts", [["a; b", "c; d", "e; f"], ["good", "", "review", "a|b\tc, d", 'two\n"lines"']]
)
def test_a_file_of_texts_alone_keeps_every_row(texts, tmp_path):
    pd.DataFrame({"Review": texts}).to_csv(file := tmp_path / "t.csv", index=False)
    assert read_cells(file, text_column="review")["Review"].tolist() == texts


def test_a_row_with_only_a_text_is_no_footnote(tmp_path):
    (file := tmp_path / "t.csv").write_text(
        "review,y,site\ngood,1,a\nbad,0,a\nfine,0,b\nnew,,\nSource: us"
    )
    assert read_cells(file, text_column="review")["review"].tolist() == [
        "good",
        "bad",
        "fine",
        "new",
    ]


def test_texts_follow_their_rows_and_can_be_clusters():
    frame = pd.DataFrame({"text": ["a", "b", "c", "a", "", ""], "y": [0, None, 1, 1, 0, 0]})
    dataset = table_dataset(frame, label="y", text="text", cluster="text")
    assert (dataset.x.shape, dataset.take(np.array([1])).texts.tolist()) == ((5, 0), ["c"])
    assert dataset.cluster.tolist() == [0, 1, 0, 2, 3]
    with pytest.raises(InputError, match="would lose the texts"):
        Rows.of(dataset, dataset.y, 2)


def test_mistakes_name_their_cause():
    frame = pd.DataFrame({"text": [f"review number {n} here" for n in range(12)], "y": [0, 1] * 6})
    with pytest.raises(InputError, match="set text_column=text"):
        table_dataset(frame, label="y")
    with pytest.raises(InputError, match="both the text and the label"):
        table_dataset(frame, label="y", text="y")
    with pytest.raises(InputError, match="holds no text"):
        table_dataset(frame.assign(text=range(12)), label="y", text="text")
    with pytest.raises(InputError, match="paths of images"):
        Dataset.from_arrays(["dog/1.jpg", "cat/2.PNG"], [0, 1])
    with pytest.raises(InputError, match="row 1, counting from 0, is nan"):
        Dataset.from_arrays(pd.Series(["a", np.nan]), [0, 1])
