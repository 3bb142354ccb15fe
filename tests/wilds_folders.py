"""Small folders in the layouts of WILDS. Of two classes, the second's images are red."""

import numpy as np
import pandas as pd
from PIL import Image


def save(path, colour, size=(16, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((*size, 3), colour, np.uint8)).save(path, format="PNG")


def waterbirds(parent, train=(8, 2, 2, 4), validation=(7, 7, 2, 2), test=(5, 4, 3, 2)):
    """The counts are of (y, place) = 00, 01, 10 and 11."""
    root, rows = parent / "waterbirds_v1.0", []
    for split, counts in enumerate((train, validation, test)):
        for group in np.repeat(range(4), counts):
            name = f"{group:03}.Bird/{len(rows)}.jpg"
            save(root / name, (200 * (group // 2), 200 * (group % 2), len(rows)))
            rows.append((len(rows) + 1, name, group // 2, split, group % 2, "/o/ocean/1.jpg"))
    columns = ["img_id", "img_filename", "y", "split", "place", "place_filename"]
    pd.DataFrame(rows, columns=columns).to_csv(root / "metadata.csv", index=False)
    return root


def celeba(parent):
    root, names = parent / "celebA_v1.0", [f"{row + 1:06}.jpg" for row in range(12)]
    blond, male = np.tile([-1, -1, 1, 1], 3), np.tile([-1, 1], 6)
    for name, is_blond in zip(names, blond > 0, strict=True):
        save(root / "img_align_celeba" / name, (200 * is_blond, 0, 0), (218, 178))
    attributes = {"image_id": names, "Bald": -1, "Blond_Hair": blond, "Male": male}
    pd.DataFrame(attributes).to_csv(root / "list_attr_celeba.csv", index=False)
    parts = {"image_id": names, "partition": np.repeat([0, 1, 2], 4)}
    pd.DataFrame(parts).to_csv(root / "list_eval_partition.csv", index=False)
    return root


def camelyon17(parent):
    """Six patches of each hospital, of which the table marks the last two for validation."""
    root, rows = parent / "camelyon17_v1.0", []
    for center in range(5):
        for patch in range(6):
            patient, x, y = f"{20 * center + 4:03}", 96 * patch, 3200
            slide = f"patient_{patient}_node_{center}"
            path = root / "patches" / slide / f"patch_{slide}_x_{x}_y_{y}.png"
            save(path, (200 * (patch % 2), 40 * center, patch))
            rows.append((patient, center, x, y, patch % 2, center, center, int(patch >= 4)))
    columns = ["patient", "node", "x_coord", "y_coord", "tumor", "slide", "center", "split"]
    pd.DataFrame(rows, columns=columns).to_csv(root / "metadata.csv")
    return root


IDENTITIES = ["male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white"]
ODD_COMMENTS = ['She said "no, never",\nand left.\n\n1,2', "NA", "", " caf\u00e9\r\nnull ", "0.5"]


def civilcomments(parent, rows=900):
    """A comment's words tell its class, except in a fifth of the rows."""
    root, rng = parent / "civilcomments_v1.0", np.random.default_rng(0)
    toxicity = rng.choice([0, 1 / 6, 0.4999, 0.5, 1], rows)
    words = np.where((toxicity >= 0.5) ^ (rng.random(rows) < 0.2), "you fool", "thank you")
    texts = [f"{word} {row % 7}" for row, word in enumerate(words)]
    frame = pd.DataFrame({"id": 1000 + np.arange(rows), "comment_text": texts})
    frame.loc[: len(ODD_COMMENTS) - 1, "comment_text"] = ODD_COMMENTS
    frame["split"], frame["toxicity"] = rng.choice(["train", "val", "test"], rows), toxicity
    for name in ("other_religion", "asian", *IDENTITIES):
        shares = [0, 0, 0, 1] if name in IDENTITIES[2::3] else [0, 0, 0, 0.4, np.nan, 0.5, 1]
        frame[name] = rng.choice(shares, rows)
    root.mkdir()
    frame.assign(more_than_one_identity=False).to_csv(root / "all_data_with_identities.csv")
    return root


FMOW_ROWS = [
    ("train", "2002-01-01T00:00:00Z", "FRA", "zoo"),
    ("seq", "2010-05-05T10:00:00Z", "FRA", "zoo"),
    ("train", "2012-12-31T23:59:59.999Z", "KEN", "airport"),
    ("train", "2013-01-01T00:00:00Z", "FRA", "zoo"),
    ("val", "2011-03-03T03:03:03.5Z", "FRA", "dam"),
    ("test", "2011-03-03T03:03:03Z", "FRA", "zoo"),
    ("seq", "2017-01-01T00:00:00Z", "KEN", "zoo"),
    ("val", "2013-01-01T00:00:00Z", "KEN", "zoo"),
    ("val", "2015-12-31T23:59:59.123456Z", "KO-", "airport"),
    ("val", "2016-01-01T00:00:00Z", "FRA", "zoo"),
    ("test", "2015-06-01T00:00:00Z", "FRA", "zoo"),
    ("test", "2016-01-01T00:00:00Z", "FRA", "zoo"),
    ("test", "2017-08-08T08:08:08.08Z", "KO-", "dam"),
    ("test", "2017-08-08T08:08:08Z", "FRA", "airport"),
]


def fmow(parent, rows=FMOW_ROWS):
    """An image's blue is its row, and its red 200 for a zoo. Sequestered rows have none."""
    root = parent / "fmow_v1.1"
    for number, row in enumerate(rows):
        if row[0] != "seq":
            save(root / "images" / f"rgb_img_{number}.png", (200 * (row[3] == "zoo"), 0, number))
    columns = ["split", "timestamp", "country_code", "category"]
    pd.DataFrame(rows, columns=columns).to_csv(root / "rgb_metadata.csv", index=False)
    (root / "country_code_mapping.csv").write_text(
        "name,alpha-2,alpha-3,region\nFrance,FR,FRA,Europe\nKenya,KE,KEN,Africa\n"
        'Antarctica,AQ,ATA,""\nNamibia,NA,NAM,Africa\n"Korea, Republic of",KR,KOR,Asia\n'
    )
    return root
