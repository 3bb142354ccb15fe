import re

import numpy as np
import pandas as pd
import pytest
import wilds_folders as made
from PIL import Image

from ood_jax.data import Official, read_wilds
from ood_jax.errors import InputError
from ood_jax.studies.shared.sources import read_labelled_images

SETS = [made.waterbirds, made.celeba, made.camelyon17, made.fmow]


def names(values, of):
    return [of[value] for value in values]


def test_waterbirds(tmp_path):
    birds = read_wilds(made.waterbirds(tmp_path), image_size=4)
    assert birds.class_names == ("landbird", "waterbird")
    assert birds.env_names[1:3] == ("landbird on water", "waterbird on land")
    counts = np.bincount(4 * birds.split + birds.env).reshape(3, 4)
    assert counts.tolist() == [[8, 2, 2, 4], [7, 7, 2, 2], [5, 4, 3, 2]]
    assert (birds.x[:, 0, 0, :2] == 200 * np.c_[birds.y, birds.group % 2]).all()
    assert birds.official == Official("waterbirds", "worst-group accuracy", (0, 1, 2, 3))


def test_celeba_is_coded_by_sign_and_cropped_to_its_centre(tmp_path):
    root = made.celeba(tmp_path)
    banded = np.zeros((218, 178, 3), np.uint8)
    banded[:19] = banded[-19:] = 255
    Image.fromarray(banded).save(root / "img_align_celeba" / "000001.jpg", format="PNG")
    faces = read_wilds(root, image_size=178)
    expected = ["not blond female", "not blond male", "blond female", "blond male"]
    assert names(faces.group, faces.group_names) == 3 * expected
    assert (
        names(faces.y, faces.class_names)
        == np.where(faces.x[:, 9, 9, 0], "blond", "not blond").tolist()
    )
    assert faces.split.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert not faces.x[0].any()


def test_camelyon_splits_by_hospital(tmp_path):
    root = made.camelyon17(tmp_path)
    patches = read_wilds(root, image_size=4)
    counts = np.bincount(3 * patches.env + patches.split, minlength=15).reshape(5, 3)
    assert counts.tolist() == [[4, 0, 0], [0, 6, 0], [0, 0, 6], [4, 0, 0], [4, 0, 0]]
    assert (patches.x[:, 0, 0, :2] == np.c_[200 * patches.y, 40 * patches.env]).all()
    assert patches.official.groups == ()
    inside = read_wilds(root, image_size=4, splits=["ID_val"])
    assert names(inside.env[inside.split == 1], inside.env_names) == [
        f"hospital {number}" for number in (0, 0, 3, 3, 4, 4)
    ]


def test_fmow_counts_sequestered_rows_and_reads_every_precision(tmp_path):
    root = made.fmow(tmp_path)
    scenes = read_wilds(root, image_size=4)
    assert scenes.x[:, 0, 0, 2].tolist() == [0, 2, 7, 8, 11, 12, 13]
    assert scenes.split.tolist() == [0, 0, 1, 1, 2, 2, 2]
    years = ["2002", "2012", "2013", "2015", "2016", "2017", "2017"]
    assert names(scenes.env, scenes.env_names) == years
    assert names(scenes.y, scenes.class_names)[:2] == ["zoo", "airport"]
    assert names(scenes.group[:4], scenes.group_names) == ["Europe", "Africa", "Africa", "Other"]
    assert names(scenes.official.groups, scenes.group_names) == ["Africa", "Europe"]
    inside = read_wilds(root, image_size=4, splits=["id_val", "id_test"])
    assert inside.x[:, 0, 0, 2].tolist() == [0, 2, 4, 5]
    assert inside.split.tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("make", SETS)
def test_a_renamed_folder_with_resaved_tables_reads_the_same(make, tmp_path):
    clean = read_wilds(root := make(tmp_path), image_size=4)
    for table in root.glob("*.csv"):
        frame = pd.read_csv(table, keep_default_na=False).rename(columns=str.upper)
        frame.to_csv(table, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    other = read_labelled_images(str(root.rename(tmp_path / "my data")), 4)
    for field in ("x", "y", "env", "split", "group", "class_names", "env_names"):
        np.testing.assert_array_equal(getattr(other, field), getattr(clean, field))


@pytest.mark.parametrize("make", SETS)
def test_a_missing_file_is_named(make, tmp_path):
    root = make(tmp_path)
    for path in [*root.glob("*.csv"), min(path for path in root.glob("*/**/*.*g"))]:
        hidden = path.rename(tmp_path / "hidden")
        with pytest.raises(InputError, match=re.escape(str(path))):
            read_labelled_images(str(root), 4)
        hidden.rename(path)


@pytest.mark.parametrize(
    ("make", "file", "old", "new", "message"),
    [
        (made.waterbirds, "metadata.csv", ",place,", ",site,", "Unknown column of .* 'place'"),
        (made.celeba, "list_attr_celeba.csv", "-1,-1,1\n", "-1,0,1\n", "'Blond_Hair' .* '0'"),
        (made.celeba, "list_eval_partition.csv", "000002", "000020", "in the same order"),
        (made.fmow, "rgb_metadata.csv", "2002-01-01T00:00:00Z", "01/02/2002", "'01/02/2002'"),
    ],
)
def test_a_faulty_table(make, file, old, new, message, tmp_path):
    path = make(tmp_path) / file
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read_wilds(path.parent)


def test_a_split_that_a_set_lacks(tmp_path):
    with pytest.raises(InputError, match="Unknown split of waterbirds: 'id_val'"):
        read_wilds(made.waterbirds(tmp_path), splits="id_val")


def test_an_image_folder_with_a_table_of_its_own_is_no_wilds_set(tmp_path):
    for name in ("a/cat", "a/dog", "b/cat"):
        made.save(tmp_path / name / "0.png", 0)
    (tmp_path / "metadata.csv").write_text("img_filename,author\na/cat/0.png,me\n")
    assert read_labelled_images(str(tmp_path), 4).env_names == ("a", "b")


def test_civilcomments_is_what_pandas_reads(tmp_path):
    root = made.civilcomments(tmp_path, 200)
    frame = pd.read_csv(root / "all_data_with_identities.csv", index_col=0)
    comments = read_wilds(root.rename(tmp_path / "my data"))
    assert comments.texts.tolist() == [*made.ODD_COMMENTS, *frame["comment_text"][5:]]
    assert comments.x.shape == (200, 0)
    labels = np.where(frame["toxicity"] >= 0.5, "toxic", "non-toxic").astype(object)
    assert names(comments.y, comments.class_names) == labels.tolist()
    assert names(comments.split, ["train", "val", "test"]) == frame["split"].tolist()
    assert list(comments.membership_names) == made.IDENTITIES
    np.testing.assert_array_equal(comments.memberships, frame[made.IDENTITIES] >= 0.5)
    trained = np.where(frame["black"] >= 0.5, "black/", "not black/").astype(object) + labels
    others = frame["split"].map({"val": "validation split", "test": "test split"})
    assert names(comments.env, comments.env_names) == others.fillna(pd.Series(trained)).tolist()
    assert comments.official == Official("civilcomments", "worst-group accuracy", (*range(16),))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(",muslim,", ",islam,"), "Unknown column 'muslim'"),
        (lambda text: text.replace(",val,", ",extra,", 1), "Unknown split 'extra'"),
        (lambda text: text.replace(",0.4999,", ",,", 1), "'toxicity' holds an empty cell"),
        (lambda text: text.replace(",0.4,", ",4,"), "'male' holds '4'"),
        (lambda text: text.replace(",test,", ",val,"), "has no test row"),
        (lambda text: text[: text.index("and left")], "EOF inside string"),
        (lambda text: text[: text.index("\n")], "has no train row"),
        (lambda text: "", "No columns"),
    ],
)
def test_a_faulty_table_of_comments(change, message, tmp_path):
    (path,) = made.civilcomments(tmp_path, 50).iterdir()
    path.write_text(change(path.read_text("utf-8")), "utf-8")
    with pytest.raises(InputError, match=message) as raised:
        read_wilds(path.parent)
    assert str(path) in str(raised.value)
