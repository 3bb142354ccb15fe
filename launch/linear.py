"""Runs the linear unit tests: the same as `ood-jax linear`."""

import sys

from ood_jax.launch.main import main

if __name__ == "__main__":
    main(["linear", *sys.argv[1:]])
