"""Package metadata, and the build of the C libraries."""

import re
from pathlib import Path

from setuptools import Extension, find_packages, setup

ROOT = Path(__file__).parent
README = ROOT / "README.md"
VERSION = re.findall(r'^__version__ = "(.+)"$', (ROOT / "tfbridge/__init__.py").read_text(), re.MULTILINE)[0]


def library(name: str, *sources: str) -> Extension:
    """A plain shared library, which needs the headers of neither Python nor TensorFlow."""
    folder = "tfbridge/bridge/native/shim"
    return Extension(
        name,
        sources=[f"{folder}/{source}.c" for source in ("interpreter", *sources)],
        depends=[f"{folder}/shim.h", f"{folder}/device.h"],
        libraries=["dl", "pthread"],
        extra_compile_args=["-std=gnu11", "-fvisibility=hidden"],
        py_limited_api=True,
    )


SHIM = library("tfbridge.bridge.native.shim.libtfbridge", "kernel", "optimizer")
# TensorFlow registers a device as it loads the library that has one, so that is a library of its own.
DEVICE = library("tfbridge.runtime.resident.libtfbridge_device", "device", "device_kernel")

# We use private parts of the GPU libraries, so each is held below its next untried release.
# constraints.txt names the versions that have run on a GPU.
CUDA_BINDINGS = "cuda-bindings>=13.3,<13.6"
TRITON = "triton>=3.6,<3.10"

setup(
    name="tfbridge",
    version=VERSION,
    description="Run TensorFlow graphs on NVIDIA GPUs with fused, tuned kernels",
    long_description=README.read_text(encoding="utf-8") if README.exists() else "",
    long_description_content_type="text/markdown",
    license_expression="Apache-2.0",
    license_files=["LICENSE"],
    classifiers=[
        "Environment :: GPU :: NVIDIA CUDA :: 13",
        "Operating System :: POSIX :: Linux",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
    ],
    python_requires=">=3.11",
    packages=find_packages(include=["tfbridge", "tfbridge.*"]),
    package_data={"tfbridge": ["py.typed", "cli/graph_page/template.html"]},
    ext_modules=[SHIM, DEVICE],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
    install_requires=[
        "absl-py",
        "ml_dtypes",
        "numpy",
        "opt_einsum",
        "rich",
        "safetensors",
        "scipy",
        "tensorflow>=2.19",
        "wrapt",
    ],
    extras_require={
        "cuda": [
            CUDA_BINDINGS,
            "cuda-pathfinder>=1.8,<2",
            "nvidia-cublas>=13,<14",
            "nvidia-cuda-nvrtc>=13,<14",
            "nvidia-cuda-runtime>=13,<14",
            "nvidia-cudnn-cu13>=9.19,<10",
            "nvidia-cudnn-frontend==1.18.0",
            "nvidia-cufft>=12,<13",
            "nvidia-cusolver>=12,<13",
            "nvmath-python>=1.1,<1.2",
            "nvtx",
            TRITON,
        ],
        "test": [
            CUDA_BINDINGS,
            "hypothesis",
            "import-linter",
            "mypy",
            "pytest",
            "pytest-cov",
            "pytest-timeout",
            "pytest-xdist",
            "ruff",
            "tensorflow>=2.22",
            "tf-keras>=2.22",
            TRITON,
        ],
    },
    entry_points={"console_scripts": ["tfbridge = tfbridge.cli:main"]},
)
