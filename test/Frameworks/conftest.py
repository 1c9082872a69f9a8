from pathlib import Path

import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def private_kernel_cache():
    """Workers and later runs share it, since its keys have the build's id."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LOWP_CACHE_DIR", str(Path(__file__).parents[2] / "build/kernels"))
        yield


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
