"""Peak memory of a streamed run on twenty times the images: python benchmarks/streaming.py

The images are links to a few made-up JPEG files. Decoded, the larger set would take 6 GB. Nothing
asks for streaming: the engine chooses it, since neither set fits in its share of the budget.
"""

import os
import pathlib
import tempfile

import stand_ins
from common import LAUNCHER, Finished, report_cost, timed_python
from PIL import Image

COUNTS, SIDE, DOMAINS, CLASSES = (2000, 40_000), 224, 4, 5
SETTINGS = {"image_size": SIDE, "model": "linear", "algorithms": "erm", "test_envs": 0}
SETTINGS |= {"seeds": 1, "draws": 1, "steps": 20, "batch_size": 32, "eval_every": 0, "memory_gb": 1}


def link(photos: list[pathlib.Path], folder: pathlib.Path, count: int) -> None:
    for row in range(count):
        path = folder / f"{row % DOMAINS}/{row // DOMAINS % CLASSES}/{row}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(photos[row % len(photos)])


def launch(data: pathlib.Path, *flags: str) -> Finished:
    fields = (f"--config.{name}={value}" for name, value in (SETTINGS | {"data": data}).items())
    with tempfile.TemporaryDirectory() as cache:
        return timed_python(*LAUNCHER, "domains", *fields, "--cpu_devices=2", *flags, cache=cache)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        root, peaks = pathlib.Path(name), []
        os.environ.update(JAX_PLATFORMS="cpu", XDG_CACHE_HOME=str(root / "cache"))
        photos = sorted(stand_ins.photos(root).iterdir())
        for photo in photos:  # Resizing would be most of the time, and none of the memory.
            Image.open(photo).resize((SIDE, SIDE)).save(photo)
        for count in COUNTS:
            link(photos, data := root / str(count), count)
            if not peaks and "is streamed" not in " ".join(launch(data, "--dry_run").lines):
                raise SystemExit("The smaller set fits in the budget, so it would not be streamed.")
            peaks.append(launch(data, f"--workdir={root}/work{count}").gigabytes)
            report_cost(f"streaming: peak memory for {count:,} images", peaks[-1], "GB")
    report_cost("streaming: added by twenty times the images", peaks[1] - peaks[0], "GB", 1.5)


if __name__ == "__main__":
    main()
