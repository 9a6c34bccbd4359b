import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def token_cache(tmp_path_factory):
    """Keep the tests' tokens out of the user's cache."""
    os.environ["PAIRTUNE_CACHE"] = str(tmp_path_factory.mktemp("token-cache"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs an NVIDIA GPU")
