"""Runs the dro study: the same as `ood-jax dro`."""

import sys

from ood_jax.launch.main import main

if __name__ == "__main__":
    main(["dro", *sys.argv[1:]])
