"""Frozen transformers beside the transformers package: transformer_features.py PHOTOS TEXTS

PHOTOS is a folder of JPEG files, and TEXTS a CSV file with a column `text`. It downloads four
models. Both sides decode or tokenize their inputs, and ours also writes its cache. The peer sorts
its texts by length, as sentence-transformers does, and runs at the better of two batch sizes.
"""

import pathlib
import sys
import tempfile
import time

import pandas as pd
from common import CORES, report_ratio, torch_seconds, use_cpu

ROUNDS = 3
# Each model's rows in a round, and the peer's batch sizes.
MODELS = {
    "dinov2": (32, (2, 8)),
    "vit": (16, (2, 8)),
    "minilm": (300, (4, 16)),
    "distilbert": (120, (2, 8)),
}


def compare(name: str, photos: list[str], texts: list[str]) -> None:
    from ood_jax.pretrained import extract_features, load_backbone
    from ood_jax.pretrained.loading import SHORT_NAMES

    backbone, (count, batches) = load_backbone(name), MODELS[name]
    rows = (texts if backbone.reads_text else photos)[:count]
    limit = backbone.tokenizer and backbone.tokenizer.max_tokens

    def ours() -> float:
        with tempfile.TemporaryDirectory() as cache:
            began = time.process_time()
            extract_features(backbone, rows, cache=cache, progress=False).read()
            return (time.process_time() - began) / len(rows)

    # Every worker gets the same share, which has the lengths of the whole.
    share = sorted(rows, key=len)[CORES // 2 :: CORES]

    def theirs(batch: int) -> float:
        return torch_seconds("torch_transformers", SHORT_NAMES[name], share, limit, batch)

    ours()
    best = min(batches, key=theirs)
    other, own = zip(*((theirs(best), ours()) for _ in range(ROUNDS)), strict=True)
    kind = "a text" if backbone.reads_text else "an image"
    report_ratio(f"transformers: {kind} through `{name}`", other, own, 1, "transformers")


def main(folder: str, table: str) -> None:
    use_cpu()
    photos = sorted(map(str, pathlib.Path(folder).glob("*.jpg")))
    # Our cache would compute a repeated text once.
    texts = pd.read_csv(table)["text"].drop_duplicates().sample(frac=1, random_state=0).tolist()
    for name in MODELS:
        compare(name, photos, texts)


if __name__ == "__main__":
    main(*sys.argv[1:])
