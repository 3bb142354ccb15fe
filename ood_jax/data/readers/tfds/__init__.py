"""Data sets by the names of TensorFlow Datasets, without TensorFlow.

`reader` makes a `Dataset` of the arrays that `cache` keeps. For a folder that TFDS has prepared,
`folders` finds it and `records` decodes it. For four small sets, `downloads` gets the publishers'
files and `published` decodes them. Only `records` imports TFDS, and it is imported when needed.
"""

from ood_jax.data.readers.tfds.folders import is_prepared_folder
from ood_jax.data.readers.tfds.reader import read_tfds

__all__ = ["is_prepared_folder", "read_tfds"]
