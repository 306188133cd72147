import gc
import os
import shutil
import tempfile

import jax
import pytest

# Before the helpers start JAX. Commands inherit it, and so share compiled programs with the tests.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
jax.config.update("jax_num_cpu_devices", int(os.environ["JAX_NUM_CPU_DEVICES"]))
# These halve a tiny program's compilation. XLA aborts on a flag that a later version has dropped.
if jax.__version_info__ < (0, 11):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1 --xla_cpu_use_fusion_emitters=false"
    )

from jaxrl.envs.atari import envpool_installed  # noqa: E402
from jaxrl.train import train  # noqa: E402
from tests.helpers import TINY  # noqa: E402


def pytest_configure(config):
    # Most of the suite's time is compilation, and its workers and commands repeat each other's.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = tempfile.mkdtemp(prefix="jaxrl-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
        settings = {
            "jax_compilation_cache_dir": cache,
            # The tests' networks are tiny, so they cost more to optimise than to run.
            "jax_disable_most_optimizations": True,
            "jax_persistent_cache_min_compile_time_secs": 0,
        }
        for name, value in settings.items():
            os.environ[name.upper()] = str(value)
            jax.config.update(name, value)


def pytest_collection_finish():
    # The collector would otherwise search every imported module again and again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def no_closing_plot(monkeypatch):
    """It is half of a tiny run's time. The shared runs below, and commands, still draw it."""
    monkeypatch.setattr("jaxrl.runtime.launch._plot", lambda folder: None)


@pytest.fixture(params=["envpool", "ale"])
def emulator(request):
    if request.param == "envpool" and not envpool_installed():
        pytest.skip("EnvPool is not installed")
    return request.param


@pytest.fixture(scope="session")
def catch_run(tmp_path_factory):
    """A finished run on Catch, with checkpoints at steps 200 and 400. Do not write to it."""
    return train(game="Catch", out=tmp_path_factory.mktemp("catch") / "run", **TINY).folder


@pytest.fixture
def run(catch_run, tmp_path):
    """A copy of that run."""
    return shutil.copytree(catch_run, tmp_path / "copy")


@pytest.fixture(scope="session")
def pong_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("pong") / "run"
    return train(out=out, max_game_steps=70, **TINY).folder
