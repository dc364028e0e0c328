import os

import pytest

# TensorFloat-32, a GPU's default, is too coarse for the tolerances here.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# Tests start subprocesses, which share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """No test reads or fills the user's token cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MUCIL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
