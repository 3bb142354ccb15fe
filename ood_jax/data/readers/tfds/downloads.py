"""The published files of four data sets, from the manual folder, an earlier download or the net."""

import concurrent.futures
import os
import pathlib
import threading
from typing import NamedTuple

from ood_jax.digests import file_digest
from ood_jax.errors import InputError
from ood_jax.files import replacing

MIRROR_VARIABLE = "OOD_JAX_MIRROR"
TIMEOUT_SECONDS = 8.0
IDX_FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


class Publication(NamedTuple):
    """Where a data set's files are, their names, and their SHA-256 as in TFDS's url_checksums."""

    home: str
    files: tuple[str, ...]
    checksums: tuple[str, ...]


PUBLICATIONS = {
    "mnist": Publication(
        "https://storage.googleapis.com/cvdf-datasets/mnist",
        IDX_FILES,
        (
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion_mnist": Publication(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
        IDX_FILES,
        (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
    ),
    "cifar10": Publication(
        "https://www.cs.toronto.edu/~kriz",
        ("cifar-10-binary.tar.gz",),
        ("c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",),
    ),
    "omniglot": Publication(
        "https://github.com/brendenlake/omniglot/raw/master/python",
        ("images_background.zip", "images_evaluation.zip"),
        (
            "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
            "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
        ),
    ),
}


def is_on_disk(dataset: str, root: pathlib.Path) -> bool:
    """Whether all of its files were downloaded, or supplied in a folder of its name."""
    folders = [root / "downloads" / kind / dataset for kind in ("manual", "ood_jax")]
    files = PUBLICATIONS[dataset].files
    return all(any((folder / file).is_file() for folder in folders) for file in files)


def obtain(dataset: str, root: pathlib.Path) -> dict[pathlib.Path, str]:
    """Its files in the order of the `Publication`, and the checksum that each has."""
    _, files, checksums = PUBLICATIONS[dataset]
    manual, found = root / "downloads" / "manual", {}
    for file, checksum in zip(files, checksums, strict=True):
        vouched, loose = manual / dataset / file, manual / file
        downloaded = root / "downloads" / "ood_jax" / dataset / file
        # MNIST and Fashion-MNIST share file names, so only a subfolder vouches for a changed file.
        if digest := _digest(vouched):
            if digest != checksum and _owner(digest):
                raise InputError(f"{vouched} is another file, of {_owner(digest)}. Replace it.")
            found[vouched] = digest
        elif (digest := _digest(loose)) == checksum:
            found[loose] = checksum
        elif digest and _owner(digest) in (None, dataset):
            raise InputError(
                f"{loose} does not have the checksum of {dataset}'s file. Replace it, or, if it is "
                f"a repacked copy that you trust, move it into {vouched.parent}."
            )
        else:
            if _digest(downloaded) != checksum:
                _download(dataset, downloaded, checksum, vouched.parent)
            found[downloaded] = checksum
    return found


def _digest(path: pathlib.Path) -> str | None:
    try:
        return file_digest(path) if path.is_file() else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _owner(digest: str) -> str | None:
    return next((name for name, known in PUBLICATIONS.items() if digest in known.checksums), None)


def _download(dataset: str, path: pathlib.Path, checksum: str, manual: pathlib.Path) -> None:
    import pooch

    home, files, _ = PUBLICATIONS[dataset]
    mirror = os.environ.get(MIRROR_VARIABLE, "").rstrip("/")
    url = f"{mirror}/{dataset}/{path.name}" if mirror else f"{home}/{path.name}"
    download = pooch.HTTPDownloader(progressbar=True, chunk_size=2**16, timeout=TIMEOUT_SECONDS)

    def failure(problem: str) -> InputError:
        return InputError(
            f"Cannot download {url}: {problem}. Get {', '.join(files)} from {home}/ and put them "
            f"in {manual}, or set {MIRROR_VARIABLE} to a URL that serves {dataset}/FILE."
        )

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make {path.parent}: {error.strerror}. Set TFDS_DATA_DIR to a folder that you "
            "can write to."
        ) from None
    with replacing(path) as partial:
        try:
            _require_answer(url)
            download(url, partial, None)
        except (OSError, ValueError) as error:
            raise failure(_first_cause(error)) from None
        if file_digest(partial) != checksum:
            raise failure(f"the {partial.stat().length:,} bytes that came have another checksum")


def _require_answer(url: str) -> None:
    """A socket's timeout skips the name lookup, and starts anew for each of a host's addresses."""
    import pooch

    answer: concurrent.futures.Future[bool] = concurrent.futures.Future()

    def ask() -> None:
        try:
            answer.set_result(pooch.HTTPDownloader()(url, None, None, check_only=True))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()  # An executor would delay the exit.
    answer.result(TIMEOUT_SECONDS)


def _first_cause(error: BaseException) -> str:
    """requests wraps a failure such as "Connection refused" in several lines of its own."""
    if isinstance(error, TimeoutError):
        return f"no answer in {TIMEOUT_SECONDS:g} seconds"
    cause = error.__cause__ or error.__context__
    return _first_cause(cause) if isinstance(cause, Exception) else str(error)
