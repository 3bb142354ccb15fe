"""The original files of our datasets, from the manual folder or the network.

TFDS's own downloader has no timeout, and retries a dead network for minutes.
"""

import concurrent.futures
import hashlib
import http.client
import os
import pathlib
import threading
import urllib.request
from typing import IO, NamedTuple

from ood_jax.data.readers.tfds.cache import replacing
from ood_jax.digests import file_digest
from ood_jax.errors import InputError
from ood_jax.progress import progress_bar

MIRROR_VARIABLE = "OOD_JAX_MIRROR"
TIMEOUT_SECONDS = 8.0


class File(NamedTuple):
    name: str
    size: int
    sha256: str


HOMES = {
    "mnist": "https://storage.googleapis.com/cvdf-datasets/mnist",
    "fashion_mnist": "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
    "cifar10": "https://www.cs.toronto.edu/~kriz",
    "omniglot": "https://github.com/brendenlake/omniglot/raw/master/python",
}
# As in TFDS's url_checksums.
FILES = {
    "mnist": (
        File(
            "t10k-images-idx3-ubyte.gz",
            1_648_877,
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        ),
        File(
            "t10k-labels-idx1-ubyte.gz",
            4_542,
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
        File(
            "train-images-idx3-ubyte.gz",
            9_912_422,
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        ),
        File(
            "train-labels-idx1-ubyte.gz",
            28_881,
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        ),
    ),
    "fashion_mnist": (
        File(
            "t10k-images-idx3-ubyte.gz",
            4_422_102,
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
        ),
        File(
            "t10k-labels-idx1-ubyte.gz",
            5_148,
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        File(
            "train-images-idx3-ubyte.gz",
            26_421_880,
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
        ),
        File(
            "train-labels-idx1-ubyte.gz",
            29_515,
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
        ),
    ),
    "cifar10": (
        File(
            "cifar-10-binary.tar.gz",
            170_052_171,
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ),
    ),
    "omniglot": (
        File(
            "images_background.zip",
            9_464_212,
            "ad41ab679c8b5d90b271ef46be6987cc81211774a695c29dcc5367b2b26ee640",
        ),
        File(
            "images_evaluation.zip",
            6_462_886,
            "1f61a8f3366785b057fc117d9228e78a16e3d976c8953b2a10fcc74cf0609cee",
        ),
    ),
}


def obtain(dataset: str, root: pathlib.Path) -> tuple[dict[str, pathlib.Path], list[str]]:
    """The dataset's files by name, and notes on any that is not the published one."""
    manual = root / "downloads" / "manual"
    paths = {}
    notes: list[str] = []
    for file in FILES[dataset]:
        path = _supplied(dataset, file, manual, notes)
        if path is None:
            path = root / "downloads" / "ood_jax" / dataset / file.name
            if not (path.is_file() and file_digest(path) == file.sha256):
                _download(dataset, file, path, manual)
        paths[file.name] = path
    return paths, notes


def _supplied(
    dataset: str, file: File, manual: pathlib.Path, notes: list[str]
) -> pathlib.Path | None:
    """MNIST and Fashion-MNIST share file names, so only a subfolder vouches for a changed file."""
    owners = {known.sha256: name for name, files in FILES.items() for known in files}
    vouched, loose = manual / dataset / file.name, manual / file.name
    if vouched.is_file():
        if (digest := file_digest(vouched)) != file.sha256:
            if digest in owners:
                raise InputError(f"{vouched} is another file, of {owners[digest]}. Replace it.")
            notes.append(f"The supplied {file.name} does not have the published checksum.")
        return vouched
    if not loose.is_file():
        return None
    if (digest := file_digest(loose)) == file.sha256:
        return loose
    if owners.get(digest, dataset) != dataset:
        return None
    raise InputError(
        f"{loose} does not have the checksum of {dataset}'s file. Replace it, or, if it is a "
        f"repacked copy that you trust, move it into {manual / dataset}."
    )


def _download(dataset: str, file: File, path: pathlib.Path, manual: pathlib.Path) -> None:
    mirror = os.environ.get(MIRROR_VARIABLE, "").rstrip("/")
    url = f"{mirror}/{dataset}/{file.name}" if mirror else f"{HOMES[dataset]}/{file.name}"
    with replacing(path) as output:
        problem = _transfer(url, file, output)
        if problem:
            names = ", ".join(needed.name for needed in FILES[dataset])
            raise InputError(
                f"Cannot download {url}: {problem}. Get {names} from {HOMES[dataset]}/ and put "
                f"them in {manual / dataset}, or set {MIRROR_VARIABLE} to a URL that serves "
                f"{dataset}/FILE."
            )


def _transfer(url: str, file: File, output: IO[bytes]) -> str | None:
    """Copies the file, and says what went wrong if anything did."""
    digest, size = hashlib.sha256(), 0
    bar = progress_bar(f"Downloading {file.name}", file.size // 1000, "kB", shown=True)
    try:
        with bar, _connect(url) as response:
            while size <= file.size and (block := response.read1(1 << 16)):
                output.write(block)
                digest.update(block)
                size += len(block)
                bar.update(min(size, file.size) // 1000 - bar.n)
    except TimeoutError:
        return f"no answer in {TIMEOUT_SECONDS:g} seconds"
    except (OSError, http.client.HTTPException, ValueError) as error:
        return str(getattr(error, "reason", error))
    if digest.hexdigest() != file.sha256:
        return (
            f"the {size:,} bytes that came do not have the checksum of the {file.size:,} expected"
        )
    return None


def _connect(url: str) -> http.client.HTTPResponse:
    """A socket's timeout skips the name lookup, and starts anew for each of a host's addresses."""
    answer: concurrent.futures.Future[http.client.HTTPResponse] = concurrent.futures.Future()

    def attempt() -> None:
        try:
            answer.set_result(urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()  # An executor would delay the exit.
    return answer.result(TIMEOUT_SECONDS)
