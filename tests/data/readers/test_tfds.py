import functools
import gzip
import hashlib
import http.server
import io
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tarfile
import threading
import time
import zipfile

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader
from tfds_folders import png, prepare

from ood_jax.data import stored
from ood_jax.data.readers.tfds import downloads, is_prepared_folder, published, read_tfds, records
from ood_jax.errors import InputError

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (30, 28, 28, 1), np.uint8)
COLOUR = RNG.integers(0, 256, (12, 32, 32, 3), np.uint8)
LABELS = RNG.integers(0, 10, 30, np.uint8)
INK = RNG.random((6, 105, 105)) < 0.5
PUBLISHED = dict(downloads.PUBLICATIONS)
TRAIN_IMAGES = "train-images-idx3-ubyte.gz"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty data folder. Downloads go to a closed loopback port, and TFDS asks no bucket."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("OOD_JAX_MIRROR", url)
        local = {name: known._replace(home=f"{url}/home") for name, known in PUBLISHED.items()}
        monkeypatch.setattr(downloads, "PUBLICATIONS", local)
        yield tmp_path / "tfds"


@pytest.fixture
def read_both(monkeypatch):
    """`read_tfds`, which also checks that a lazy reading gives the same, from its cache too."""
    monkeypatch.setattr(stored, "LAZY_BYTES", 0)

    def read(*given, **options):
        eager = read_tfds(*given, **options)
        rows = np.random.default_rng(0).permutation(len(eager.x))
        for _ in range(2):
            lazy = read_tfds(*given, **options, lazy=True)
            np.testing.assert_equal(vars(lazy) | {"x": eager.x}, vars(eager))
            np.testing.assert_array_equal(lazy.x.read(rows), eager.x[rows], strict=True)
            assert lazy.x.checksum() == hashlib.sha256(eager.x.tobytes()).hexdigest()
        return eager

    return read


def idx(array):
    header = bytes([0, 0, 8, array.ndim]) + b"".join(n.to_bytes(4, "big") for n in array.shape)
    return gzip.compress(header + array.tobytes(), mtime=0)


def idx_files(images, labels):
    return {
        TRAIN_IMAGES: idx(images[:20, ..., 0]),
        "train-labels-idx1-ubyte.gz": idx(labels[:20]),
        "t10k-images-idx3-ubyte.gz": idx(images[20:, ..., 0]),
        "t10k-labels-idx1-ubyte.gz": idx(labels[20:]),
    }


def cifar_archive():
    rows = [
        bytes([label]) + b"".join(image[:, :, plane].tobytes() for plane in range(3))
        for image, label in zip(COLOUR, LABELS, strict=False)
    ]
    members = {f"data_batch_{n}.bin": rows[2 * n - 2] + rows[2 * n - 1] for n in (4, 1, 3, 2, 5)}
    members["test_batch.bin"] = rows[10] + rows[11]
    members["batches.meta.txt"] = "\n".join("jihgfedcba").encode() + b"\n\n"
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def omniglot_archive(top, drawings):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(f"{top}/", "")
        for name, row in drawings.items():
            archive.writestr(f"{top}/{name}.png", png(INK[row]))
    return buffer.getvalue()


STAND_INS = {
    "mnist": idx_files(GREY, LABELS),
    "fashion_mnist": idx_files(255 - GREY, 9 - LABELS),
    "cifar10": {"cifar-10-binary.tar.gz": cifar_archive()},
    "omniglot": {
        "images_background.zip": omniglot_archive(
            "images_background",
            {
                "Latin/character01/0001_01": 3,
                "Greek/character02/0004_01": 2,
                "Greek/character01/0003_02": 1,
                "Greek/character01/0003_01": 0,
            },
        ),
        "images_evaluation.zip": omniglot_archive(
            "images_evaluation",
            {"Keble/character01/0002_01": 4, "Keble/character01/0002_02": 5},
        ),
    },
}


def put(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


@pytest.fixture
def _stand_ins_are_the_published_files(root):
    for dataset, files in STAND_INS.items():
        known = downloads.PUBLICATIONS[dataset]
        checksums = tuple(hashlib.sha256(files[name]).hexdigest() for name in known.files)
        downloads.PUBLICATIONS[dataset] = known._replace(checksums=checksums)


@pytest.fixture
def mirror(root, tmp_path, monkeypatch, _stand_ins_are_the_published_files):
    for dataset, files in STAND_INS.items():
        put(tmp_path / "mirror" / dataset, files)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OOD_JAX_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        yield tmp_path / "mirror"
        server.shutdown()


def flat_images(root, sizes=((4, 6),), splits=("train", "test"), **options):
    """Each image's grey level is 50 times its label."""
    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names="zyx")}
    rows = [
        {"image": png(np.full((*size, 3), 50 * label, np.uint8)), "label": label}
        for size in sizes
        for label in (0, 2)
    ]
    return prepare(root, features, dict.fromkeys(splits, rows), **options)


def test_files_and_classes_are_those_of_the_stock_builders():
    assert tuple(PUBLISHED) == tuple(STAND_INS)
    for dataset, (_, files, checksums) in PUBLISHED.items():
        stock = tfds.builder_cls(dataset)
        assert stock.__module__.startswith("tensorflow_datasets")
        known = {i.filename: i.checksum for i in stock.url_infos.values()}
        ours = dict(zip(files, checksums, strict=True))
        assert ours == {name: checksum for name, checksum in known.items() if "small" not in name}
    fashion = tfds.builder("fashion_mnist", data_dir=os.environ["TFDS_DATA_DIR"])
    assert fashion.info.features["label"].names == published.CLOTHES.split(",")


def test_mnist_is_downloaded_and_keeps_its_order(root, mirror, capsys):
    dataset = read_tfds("MNIST")
    np.testing.assert_array_equal(dataset.x, GREY, strict=True)
    assert dataset.y.tolist() == LABELS.tolist()
    assert dataset.split.tolist() == [0] * 20 + [2] * 10
    assert dataset.class_names == tuple("0123456789")
    assert not capsys.readouterr().out
    assert [folder.name for folder in root.iterdir()] == ["downloads"]
    assert "changes nothing" in read_tfds("mnist", white_level=4095).notes[0]
    assert read_tfds("mnist", env="split").env_names == ("test", "train")


def test_downloaded_files_are_used_offline_and_outrank_a_shuffled_folder(root, mirror):
    read_tfds("mnist")
    shutil.rmtree(mirror)
    shutil.rmtree(os.environ["XDG_CACHE_HOME"])
    flat_images(root, name="mnist")
    np.testing.assert_array_equal(read_tfds("mnist").x, GREY)
    assert read_tfds("mnist:1.0.0").x.shape == (4, 4, 6, 3)


def test_a_folder_that_an_earlier_release_prepared_is_read_offline(root):
    flat_images(root, [(2, 2)], name="mnist")
    folder = flat_images(root, [(3, 3)], name="ood_jax_mnist")
    put(folder, {"metadata.json": b'{"ood_jax_notes": ["Repacked."]}', "ood_jax_cache.npz": b"old"})
    dataset = read_tfds("mnist")
    assert (dataset.x.shape, dataset.notes[1]) == ((4, 3, 3, 3), "Repacked.")


def test_fashion_mnist_is_not_taken_from_mnists_files_of_the_same_names(root, mirror):
    put(root / "downloads/manual", STAND_INS["mnist"])
    dataset = read_tfds("fashion_mnist")
    np.testing.assert_array_equal(dataset.x, 255 - GREY)
    assert dataset.y.tolist() == (9 - LABELS).tolist()


def test_cifar10(mirror):
    dataset = read_tfds("cifar10")
    np.testing.assert_array_equal(dataset.x, COLOUR)
    assert dataset.y.tolist() == LABELS[:12].tolist()
    assert dataset.class_names == tuple("jihgfedcba")
    assert dataset.split.tolist() == [0] * 10 + [2] * 2


def test_omniglot(mirror):
    dataset = read_tfds("omniglot", env="alphabet")
    np.testing.assert_array_equal(dataset.x[..., 0], 255 * INK)
    assert dataset.y.tolist() == [2, 2, 3, 0, 1, 1]
    assert dataset.class_names == ("Latin_0", "Keble_0", "Greek_0", "Greek_1")
    assert dataset.env.tolist() == [0, 0, 0, 2, 1, 1]
    assert dataset.env_names == ("Greek", "Keble", "Latin")
    assert dataset.notes == ("1 classes have no rows in the training split.",)
    assert read_tfds("omniglot", label="drawer").y.tolist() == [0, 1, 0, 0, 0, 1]
    with pytest.raises(InputError, match="Did you mean 'alphabet'"):
        read_tfds("omniglot", env="alphabets")


def test_a_bad_download_is_refused_and_not_kept(root, mirror):
    served = mirror / "mnist" / TRAIN_IMAGES
    served.write_bytes(idx(GREY[10:, ..., 0]))
    with pytest.raises(InputError, match="checksum"):
        read_tfds("mnist")
    served.unlink()
    with pytest.raises(InputError, match="File not found"):
        read_tfds("mnist")
    assert not list(root.rglob(f"*{TRAIN_IMAGES}*"))
    put(mirror / "mnist", STAND_INS["mnist"])
    np.testing.assert_array_equal(read_tfds("mnist").x, GREY)


def test_with_no_network_the_message_says_what_to_put_where(root):
    with pytest.raises(InputError, match="refused") as error:
        read_tfds("mnist")
    for part in (*STAND_INS["mnist"], str(root / "downloads/manual/mnist")):
        assert part in str(error.value)


def test_a_data_folder_that_cannot_be_made_is_named():
    with pytest.raises(InputError, match=r"/dev/null/data.*Set TFDS_DATA_DIR"):
        read_tfds("mnist", data_dir="/dev/null/data")


def test_a_name_lookup_that_hangs_is_given_up(monkeypatch):
    def lookup(*arguments):
        released.wait()
        raise socket.gaierror

    released = threading.Event()
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    with pytest.raises(InputError, match=r"no answer in 0\.2 seconds"):
        read_tfds("mnist")
    released.set()


def test_a_connection_that_hangs_is_given_up(root, monkeypatch):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("OOD_JAX_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(InputError, match=r"no answer in 0\.2 seconds.*manual/cifar10"):
            read_tfds("cifar10")


@pytest.mark.usefixtures("_stand_ins_are_the_published_files")
def test_supplied_files_need_no_network(root):
    put(root / "downloads/manual", STAND_INS["mnist"])
    np.testing.assert_array_equal(read_tfds("mnist").x, GREY)
    put(root / "downloads/manual/fashion_mnist", STAND_INS["mnist"])
    with pytest.raises(InputError, match="another file, of mnist"):
        read_tfds("fashion_mnist")


def test_repacked_files_are_taken_only_from_the_datasets_own_folder_and_with_a_note(root):
    put(root / "downloads/manual", STAND_INS["mnist"])
    with pytest.raises(InputError, match=r"checksum.*move it into .*manual/mnist"):
        read_tfds("mnist")
    put(root / "downloads/manual/mnist", STAND_INS["mnist"])
    for _ in range(2):
        assert "does not have the published checksum" in read_tfds("mnist").notes[0]


@pytest.mark.parametrize(
    ("dataset", "name", "content"),
    [
        ("mnist", TRAIN_IMAGES, STAND_INS["mnist"][TRAIN_IMAGES][:-50]),
        ("mnist", TRAIN_IMAGES, idx(LABELS)),
        ("mnist", "t10k-labels-idx1-ubyte.gz", idx(LABELS)),
        ("mnist", "t10k-labels-idx1-ubyte.gz", idx(LABELS[:10] + 10)),
        ("cifar10", "cifar-10-binary.tar.gz", cifar_archive()[:-8] + bytes(8)),
        ("omniglot", "images_evaluation.zip", b"<html>"),
        ("omniglot", "images_evaluation.zip", omniglot_archive("a", {"A/character01/1_1": (0, 0)})),
    ],
    ids=["truncated", "header", "count", "range", "checksum", "web page", "size"],
)
def test_a_damaged_supplied_file_is_named(root, dataset, name, content):
    put(root / "downloads/manual" / dataset, STAND_INS[dataset] | {name: content})
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read_tfds(dataset)


def test_a_prepared_folder_is_read_by_name_or_path(root, tmp_path):
    elsewhere = tmp_path / "elsewhere"
    folder = flat_images(elsewhere, splits=("train", "test", "validation", "extra"), name="mnist")
    dataset = read_tfds("mnist", data_dir=elsewhere)
    assert (dataset.x.shape, dataset.class_names) == ((6, 4, 6, 3), ("z", "y", "x"))
    assert dataset.x[:, 0, 0, 0].tolist() == (50 * dataset.y).tolist()
    assert dataset.split.tolist() == [0, 0, 1, 1, 2, 2]
    assert "Left out the splits extra." in dataset.notes
    assert any("shuffled" in note for note in dataset.notes)
    for path in (folder, str(folder.parent)):
        assert is_prepared_folder(path)
        np.testing.assert_array_equal(read_tfds(path).x, dataset.x)
    assert not is_prepared_folder(root)
    with pytest.raises(InputError, match="not a folder that TFDS has prepared"):
        read_tfds(root)


def test_versions_configs_and_unknown_names(root):
    flat_images(root, [(2, 2)], version="1.9.0")
    latest = flat_images(root, [(3, 3)], version="1.10.0")
    assert [read_tfds(n).x.shape[1] for n in ("toy", "toy:1.9.0", "toy:1.*.*")] == [3, 2, 3]
    for config in ("a", "b"):
        shutil.copytree(latest, root / "sets" / config / "1.10.0")
    assert len(read_tfds("sets/b").x) == 4
    for name, message in {
        "toy:2.0.0": "Choices: 1.9.0, 1.10.0",
        "sets": "sets/a, sets/b",
        "tyo": "Did you mean 'toy'",
        "fashion-mnist": "Did you mean 'fashion_mnist'",
    }.items():
        with pytest.raises(InputError, match=message):
            read_tfds(name)
    put(root / "sets/.config", {"metadata.json": b'{"default_config_name": "b"}'})
    assert "sets/b/1.10.0" in read_tfds("sets").notes[0]


def test_only_mixed_sizes_are_resized_and_unusual_splits_are_environments(root, read_both):
    flat_images(root, [(4, 6), (9, 3)], splits=("photo", "sketch"))
    for size in (5, 7, 5):
        dataset = read_both("toy", image_size=size)
        assert dataset.x.shape == (8, size, size, 3)
        assert dataset.x[:, 0, 0, 0].tolist() == (50 * dataset.y).tolist()
    assert (dataset.env_names, dataset.split) == (("photo", "sketch"), None)


@pytest.mark.parametrize("encoding", ["none", "zlib"])
def test_arrays_nested_features_and_withheld_labels(root, encoding, read_both):
    features = {
        "values": tfds.features.Tensor(shape=(2,), dtype=np.float32, encoding=encoding),
        "label": tfds.features.ClassLabel(num_classes=2),
        "about": {"site": tfds.features.Text(), "age": np.float32},
    }

    def row(n, label):
        about = {"site": "ab"[n // 2], "age": n + 0.5}
        return {"values": np.float32([n, -n]), "label": label, "about": about}

    splits = {"train": [row(n, n % 2) for n in range(4)], "test": [row(0, -1)]}
    prepare(root, features, splits, keys=("values", "label"))
    dataset = read_both("toy", env="about/site")
    n = dataset.x[:, 0]
    assert (sorted(n), dataset.split, dataset.env_names) == ([0, 1, 2, 3], None, ("a", "b"))
    assert (dataset.y.tolist(), dataset.env.tolist()) == ((n % 2).tolist(), (n // 2).tolist())
    assert "Left out 1 rows of test that have no label." in dataset.notes
    ages = read_tfds("toy", label="about/age")
    assert (ages.class_names, ages.y.tolist()) == (None, (ages.x[:, 0] + 0.5).tolist())


@pytest.mark.parametrize("encoded", [True, False])
def test_ten_bit_images_share_one_scale_also_in_the_cache(root, encoded, read_both):
    kind = tfds.features.Image if encoded else tfds.features.Tensor
    features = {"image": kind(shape=(6, 6, 1), dtype=np.uint16), "label": np.int64}
    images = [np.full((6, 6, 1), level, np.uint16) for level in (200, 1000)]
    rows = [
        {"image": png(image[..., 0]) if encoded else image, "label": label}
        for label, image in enumerate(images)
    ]
    folder = prepare(root, features, {"train": rows})
    for stated, levels in ((None, [50, 249]), (4095, [12, 62]), (None, [50, 249])):
        dataset = read_both(folder, white_level=stated)
        assert dataset.x[np.argsort(dataset.y), 0, 0, 0].tolist() == levels
        assert f"{stated or 1023:,} for white" in dataset.notes[0]


def masked_crc32c(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % 2**32)


def relabel_format(folder, file_format):
    info = json.loads((folder / "dataset_info.json").read_text())
    (folder / "dataset_info.json").write_text(json.dumps(info | {"fileFormat": file_format}))


@pytest.mark.slow
@pytest.mark.parametrize("stated", ["tfrecord", ""])  # Early versions of TFDS state no format.
def test_tfrecord_gives_the_same_rows_and_is_verified(root, stated, read_both):
    folder = flat_images(root)
    expected = read_tfds("toy")
    for shard in list(folder.glob("*.array_record-*")):
        framed = b""
        for record in ArrayRecordReader(str(shard)).read_all():
            length = struct.pack("<Q", len(record))
            framed += length + masked_crc32c(length) + record + masked_crc32c(record)
        shard.unlink()
        (last := folder / shard.name.replace("array_record", "tfrecord")).write_bytes(framed)
    relabel_format(folder, stated)
    dataset = read_both("toy")
    np.testing.assert_array_equal(dataset.x, expected.x)
    np.testing.assert_array_equal(dataset.y, expected.y)
    flipped = framed[:-5] + bytes([framed[-5] ^ 1]) + framed[-4:]
    for content in (framed[:-9], flipped, b"", framed * 2):
        last.write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            read_tfds("toy")
    relabel_format(folder, "parquet")
    with pytest.raises(InputError, match="--file_format=array_record"):
        read_tfds("toy")


def test_a_damaged_shard_is_reported(root):
    shard = next(flat_images(root).glob("*train.array_record-*"))
    shard.write_bytes(shard.read_bytes()[:200])
    with pytest.raises(InputError, match="is damaged"):
        read_tfds("toy")


def test_the_cache_is_used_and_mended_and_is_optional(root, tmp_path, monkeypatch):
    flat_images(root)
    expected = read_tfds("toy")
    (kept,) = tmp_path.glob("cache/ood_jax/datasets/*")
    kept.write_bytes(kept.read_bytes()[:300])
    np.testing.assert_array_equal(read_tfds("toy").x, expected.x)
    with monkeypatch.context() as patch:
        patch.delattr(records, "decode_folder")
        cached = read_tfds("toy")
    np.testing.assert_equal(vars(cached), vars(expected))
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null/cache")
    np.testing.assert_array_equal(read_tfds("toy").x, expected.x)


def test_a_replaced_file_is_decoded_again(root):
    for images in (GREY, 255 - GREY):
        put(root / "downloads/manual/mnist", idx_files(images, LABELS))
        np.testing.assert_array_equal(read_tfds("mnist").x, images)


def test_the_least_recently_used_set_leaves_a_full_cache(mirror, tmp_path, monkeypatch):
    entries = {}
    for days, name in enumerate(("cifar10", "fashion_mnist", "mnist"), 1):
        read_tfds(name)
        (entries[name],) = set(tmp_path.glob("cache/ood_jax/datasets/*")) - set(entries.values())
        os.utime(entries[name], (time.time() - days * 86400,) * 2)
    total = sum(entry.stat().st_size for entry in entries.values())
    for limit, left in ((total - 1, ["cifar10", "mnist"]), (0, ["mnist"])):
        monkeypatch.setenv("OOD_JAX_CACHE_GB", str(limit / 1e9))
        read_tfds("mnist")
        assert [name for name, entry in entries.items() if entry.exists()] == left
    for limit in ("20GB", "-1", "nan"):
        monkeypatch.setenv("OOD_JAX_CACHE_GB", limit)
        with pytest.raises(InputError, match="OOD_JAX_CACHE_GB must be a number"):
            read_tfds("mnist")


@pytest.mark.slow
def test_heavy_libraries_wait_until_they_are_needed(root):
    put(root / "downloads/manual/mnist", STAND_INS["mnist"])
    script = """
import sys, ood_jax.data
assert not {"PIL", "fontTools", "h5py", "pooch", "tensorflow_datasets"} & set(sys.modules)
ood_jax.data.read_tfds("mnist")
assert not {"array_record", "pooch", "tensorflow_datasets"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
