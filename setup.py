"""FEniCS, PETSc, MPI and their h5py must come from one source, not from PyPI: see docs/installation.md."""

from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="hippylib-mud",
    version="0.1.0",
    description="Data-consistent inversion for FEniCS and hIPPYlib",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["hippylib_mud*"]),
    package_data={"hippylib_mud": ["py.typed", "__init__.pyi"]},
    python_requires=">=3.14",
    # The latest minor releases that both PyPI and conda-forge have.
    install_requires=[
        "numpy>=2.5",
        "scipy>=1.18",
        "matplotlib>=3.11",
        "tqdm>=4.70",
        "lazy-loader>=0.6",
        'h5py>=3.16; python_version < "3.15"',  # it has no wheel for 3.15, and only files need it
    ],
    extras_require={"pde": ["hippylib==3.2.0", "threadpoolctl>=3.7", "setuptools>=84"]},
)
