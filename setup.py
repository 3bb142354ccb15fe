"""Installs the top-level launch/ and configs/ folders as subpackages of ood_jax."""

from setuptools import find_packages, setup

MOUNTS = {"ood_jax": "ood_jax", "ood_jax.launch": "launch", "ood_jax.configs": "configs"}

setup(
    package_dir=MOUNTS,
    packages=[
        *MOUNTS,
        *(f"{name}.{child}" for name, folder in MOUNTS.items() for child in find_packages(folder)),
    ],
)
