import pytest
from shadow import H100, T4, shadow_gpu


@pytest.fixture(params=[T4, H100], ids=["T4", "H100"])
def card(request):
    """The test runs under the shadow of each card."""
    with shadow_gpu(request.param):
        yield request.param
