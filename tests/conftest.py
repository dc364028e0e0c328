import logging
import os
from pathlib import Path

import pytest

from tests import tiny

# TensorFloat-32, a GPU's default, is too coarse for the tolerances here.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# The tests' programs are tiny, so compiling them takes far longer than running them.
# On a GPU, a resumed run equals an unbroken one bit for bit only with deterministic kernels.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_gpu_deterministic_ops=true")
# Tests start subprocesses, which share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """No test reads or fills the user's token cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MUCIL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _shared_compilation():
    """Many tests compile the same tiny step, so workers and runs share one cache."""
    import jax

    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(Path(__file__).parents[1] / ".pytest_cache" / "jax")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        yield


@pytest.fixture(scope="module", autouse=True)
def _fresh_programs():
    """The whole suite's compiled code does not fit one process: see `parallel.limit_compiled_code`."""
    import jax

    yield
    jax.clear_caches()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MUCIL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def log(caplog):
    """The package's notices and warnings, in `.text`."""
    caplog.set_level(logging.INFO, logger="mucil_jax")
    return caplog


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    tiny.write_vit(folder / "vit")
    tiny.write_bert(folder / "bert")
    return folder


@pytest.fixture
def colours(tmp_path):
    return tiny.write_colours(tmp_path / "colours")


@pytest.fixture
def settings(colours, encoders):
    return tiny.settings(colours, encoders)
