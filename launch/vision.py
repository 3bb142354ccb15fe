"""Runs the vision study: the same as `ood-jax vision`."""

import sys

from ood_jax.launch.main import main

if __name__ == "__main__":
    main(["vision", *sys.argv[1:]])
