"""Settings and fixtures that all tests share."""

import gc
import importlib.metadata
import logging
import os
import re
from pathlib import Path

import pytest

import mucil_jax  # noqa: F401  This turns off ONNX Runtime's telemetry before a test file loads that.
from mucil_jax.runtime import parallel
from tests import tiny, tiny_siglip

_MOST_MEMORY_MAPS = 20_000

_XLA_FLAGS = [
    # The tests' programs are tiny, so compiling them takes far longer than running them. These cut that time.
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    # On a GPU, a resumed run equals an unbroken one bit for bit only with deterministic kernels.
    "--xla_gpu_deterministic_ops=true",
]
# This one saves the most, but later releases do not have it, and XLA aborts on a flag that it does not know.
if importlib.metadata.version("jaxlib").startswith("0.10."):
    _XLA_FLAGS.append("--xla_cpu_use_fusion_emitters=false")

# JAX reads these when it is imported, here and in every process that a test starts.
os.environ.setdefault("XLA_FLAGS", " ".join(_XLA_FLAGS))
# TensorFloat-32, a GPU's default, is too coarse for the tolerances here.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# Tests start subprocesses, which share the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Many tests compile the same step, so workers, subprocesses and later runs share one cache. JAX does not write its
# entries atomically, but they are compressed: one that is half written fails to unpack, and JAX compiles afresh.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _fail_if_skipped_in_ci(report):
    """Turns a skip into a failure under `CI=true`, unless its reason names a GPU, a TPU or an accelerator."""
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if not re.search("GPU|TPU|accelerator", reason):
            report.outcome = "failed"
            report.longrepr = f"CI must run every test. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def pytest_collection_finish():
    """Spares the garbage collector the modules and the tests, and lets it come round less often."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps the tests away from the user's token cache. Sessions share one if `MUCIL_TEST_CACHE_DIR` names it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MUCIL_CACHE_DIR", os.environ.get("MUCIL_TEST_CACHE_DIR") or str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """No test cuts the power. Those of `storage` check what is synced, and when."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="module", autouse=True)
def _blank_figures(request):
    """Rendering a report's figures takes longer than a tiny run. A test file that needs it sets `RENDERS_FIGURES`."""
    from mucil_jax.benchmark.report import curves, figures  # noqa: F401  `curves` must import the real function.

    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "RENDERS_FIGURES", False):
            patch.setattr(figures, "data_uri", lambda figure: "data:,")
        yield


@pytest.fixture(scope="module", autouse=True)
def _room_for_programs():
    """Files share compiled programs, until there are so many that they might pass Linux's limit on memory maps."""
    import jax

    yield
    if parallel.memory_maps() > _MOST_MEMORY_MAPS:
        jax.clear_caches()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """Gives the test a token cache of its own, and returns its folder."""
    monkeypatch.setenv("MUCIL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def log(caplog):
    """The package's notices and warnings, in `.text`."""
    caplog.set_level(logging.INFO, logger="mucil_jax")
    return caplog


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """A folder with tiny encoders: one for images in `vit`, one for text in `bert`, and a pair in `siglip`."""
    folder = tmp_path_factory.mktemp("encoders")
    tiny.write_vit(folder / "vit")
    tiny.write_bert(folder / "bert")
    tiny_siglip.write_siglip(folder / "siglip")
    return folder


@pytest.fixture
def colours(tmp_path):
    """A folder with the toy data set: `train`, `test` and `concepts.json`."""
    return tiny.write_colours(tmp_path / "colours")


@pytest.fixture
def settings(colours, encoders):
    """The settings of a small `mucil` run on the toy data set."""
    return tiny.settings(colours, encoders)
