"""Copy data/sample into the built package, so that an installed pairtune can train on it."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithSample(build_py):
    def run(self) -> None:
        super().run()
        self.copy_tree("data/sample", str(Path(self.build_lib, "pairtune", "data", "sample")))


setup(cmdclass={"build_py": BuildWithSample})
