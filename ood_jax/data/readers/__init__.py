"""Readers, each of which turns one kind of file or folder into a `Dataset`.

`npz` reads arrays, `images` reads image files and folders of them, `wilds` reads five benchmarks,
one of them through `civil_comments`, and `tfds` reads data sets by name. Tables have a package of
their own. `caches` bounds what is kept on disk to spare a second decoding.
"""
