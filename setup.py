"""Installs pipelines/ and transforms/ inside the rollsift package."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
VERSION = re.findall(r'VERSION = "(.+)"', (ROOT / "rollsift/installation.py").read_text("utf-8"))[0]
NESTED = find_packages(str(ROOT), include=["pipelines*", "transforms*"])
# A checkout also reaches those two through links, which a source archive does not hold.
LIBRARY = find_packages(
    str(ROOT), include=["rollsift*"], exclude=[f"rollsift.{name}" for name in NESTED]
)


def lines_of(name: str) -> list[str]:
    return (ROOT / name).read_text(encoding="utf-8").splitlines()


setup(
    name="rollsift",
    version=VERSION,
    description="Turns prompts and model rollouts into RL training data, on Apache Beam",
    long_description="\n".join(lines_of("README.md")),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=[*LIBRARY, *(f"rollsift.{name}" for name in NESTED)],
    package_dir={
        "rollsift": "rollsift",
        "rollsift.pipelines": "pipelines",
        "rollsift.transforms": "transforms",
    },
    package_data={"rollsift": ["py.typed"]},
    install_requires=lines_of("requirements.txt"),
    extras_require={"dev": lines_of("requirements-dev.txt")},
    entry_points={"console_scripts": ["rollsift = rollsift.pipelines.cli:command"]},
)
