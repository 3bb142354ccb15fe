"""Tiny models in the files of the transformers package, and the inputs that it was run on."""

import json
import pathlib
import zlib

import numpy as np
import safetensors.numpy

FIXTURE = pathlib.Path(__file__).parent / "fixtures" / "transformers.json"
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "not", "film", "##s", "!"]
# The size that the tiny networks are made for, a smaller one, and one that fills no whole patch.
SIZES = [(32, 32), (16, 24), (45, 35)]
IDS = np.array([[2, 5, 8, 9, 10, 3], [2, 7, 3, 0, 0, 0], [2, 6, 3, 0, 0, 0], [2, 3, 0, 0, 0, 0]])
TEXTS = ["Not bad, for a Café in Zürich!", "", "你好 😀 " + "A long and winding review. " * 120]


def recorded(kind):
    return json.loads(FIXTURE.read_text())[kind]


def waves(height, width):
    i, j, c = np.mgrid[:height, :width, :3]
    return np.sin(0.11 * i + 0.07 * j * (c + 1) + c)[None].astype(np.float32)


def tensors_of(shapes):
    """Values that follow from each tensor's name, by a generator that NumPy keeps fixed."""

    def draw(name, shape):
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.4, shape)
        is_scale = "norm" in name.lower() and name.endswith("weight")
        return (values + is_scale).astype(np.float32)

    return {name: draw(name, shape) for name, shape in shapes.items()}


def save(folder, model_type, files=(), change=dict, **config):
    """Writes the recorded model of this type, with further JSON `files`."""
    model, folder = recorded("tiny")[model_type], pathlib.Path(folder)
    for name, content in {"config.json": model["config"] | config, **dict(files)}.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(json.dumps(content))
    if "bert" in model_type:
        (folder / "vocab.txt").write_text("\n".join(WORDS))
    safetensors.numpy.save_file(change(tensors_of(model["shapes"])), folder / "model.safetensors")
    return folder


def sentence_files(mode="mean_tokens", last="Normalize"):
    """Those of sentence-transformers."""
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2": last}.items()
    modules = [{"path": path, "type": f"sentence_transformers.models.{k}"} for path, k in kinds]
    return {
        "modules.json": modules,
        "1_Pooling/config.json": {"pooling_mode_cls_token": False, f"pooling_mode_{mode}": True},
        "sentence_bert_config.json": {"max_seq_length": 6},
    }
