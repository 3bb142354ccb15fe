"""TensorFlow Datasets, without TensorFlow.

`reader` finds a prepared folder (`folders`), or has `builders` make one from the original files
(`downloads`, `originals`). `records` decodes the folder, and `cache` keeps the result beside it.
Only `builders` and `records` import TFDS, and they are imported when they are needed.
"""

from ood_jax.data.readers.tfds.folders import is_prepared_folder
from ood_jax.data.readers.tfds.reader import read_tfds

__all__ = ["is_prepared_folder", "read_tfds"]
