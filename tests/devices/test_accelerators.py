"""Installing for a GPU, and fitting in an accelerator's memory, with stand-ins for both."""

import shutil
import subprocess
import sys
import tomllib
from types import SimpleNamespace

import jax
import pytest

from jaxrl import JaxrlError
from jaxrl.devices import capacity, nvidia
from jaxrl.devices.programs import Programs
from jaxrl.train import train
from jaxrl.training.configure import configure
from tests.helpers import ROOT


@pytest.mark.parametrize(
    ("text", "status", "extra"),
    [
        ("580.65.06, 7.5, Default", 0, "cuda13"),
        ("575.57.08, 9.0, Default", 0, "cuda"),
        ("580.65.06, 9.0, Default\n580.65.06, 7.0, Default", 0, "cuda"),
        ("520.61.05, 8.6, Default", 0, None),
        ("NVIDIA-SMI has failed", 9, None),
        ("No devices were found", 0, None),
    ],
)
def test_the_extra_suits_the_driver_and_the_oldest_card(text, status, extra, nvidia_smi):
    nvidia_smi(text, status)
    assert nvidia.fitting_extra(nvidia.cards()) == extra
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert extra is None or extra in extras["optional-dependencies"]


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_train_installs_cuda_once_and_only_for_a_driver(nvidia_smi, tmp_path, monkeypatch):
    for name in ("MAKEFLAGS", "GPU_EXTRA", "GAME", "ARGS"):  # of a make that runs these tests
        monkeypatch.delenv(name, raising=False)
    (python := tmp_path / "bin/python").parent.mkdir()
    python.write_text(
        f'#!/bin/sh\ncase "$2" in *nvidia) exec "{sys.executable}" -S "$@";; esac\n'
        'for last; do :; done\necho "ran $last"\n'
    )
    python.chmod(0o755)

    def make(*words):
        command = ["make", "train", f"VENV={tmp_path}", *words]
        lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
        return [line.removeprefix("ran ") for line in lines if line.startswith("ran ")]

    nvidia_smi("", 9)
    assert make() == [".[envpool]", "jaxrl.train"]
    nvidia_smi("580.65.06, 9.0, Default")
    assert make("GPU_EXTRA=") == ["jaxrl.train"]
    assert make() == [".[cuda13]", "jaxrl.train"]
    assert make() == ["jaxrl.train"]


@pytest.mark.parametrize(
    ("platform", "text", "advice"),
    [
        ("linux", "580.65.06, 9.0, Default", r'pip install "\.\[cuda13\]"'),
        ("linux", "520.61.05, 8.6, Default", "JAX needs NVIDIA's driver 525"),
        ("linux", "", "Nor does nvidia-smi"),
        ("darwin", "", "only for Linux"),
        ("win32", "580.65.06, 9.0, Default", "WSL 2"),
    ],
)
def test_a_missing_gpu_gets_advice_for_this_machine(
    platform, text, advice, nvidia_smi, monkeypatch, tmp_path
):
    if jax.default_backend() == "gpu":
        pytest.skip("there is one")
    nvidia_smi(text)
    monkeypatch.setattr(nvidia, "sys", SimpleNamespace(platform=platform))
    with pytest.raises(JaxrlError, match=f"JAX sees none.*{advice}"):
        train(game="Catch", out=tmp_path / "run", device="gpu")


@pytest.fixture(scope="module")
def dqn():
    """Its replay is a million frames of 84x84, and a little more: 7.1 GB."""
    return Programs(configure("dqn", None, {}))


def check_on(programs, platform, pool, monkeypatch):
    device = SimpleNamespace(platform=platform, memory_stats=lambda: {"bytes_limit": pool * 1e9})
    monkeypatch.setattr(programs.placement, "local", [device])
    capacity.check_fits(programs)


@pytest.mark.usefixtures("nvidia_smi")
def test_a_gpu_names_the_fraction_that_would_be_enough(dqn, monkeypatch):
    with pytest.raises(JaxrlError, match=r"75% of the GPU's 9\.00 GB: set XLA_CLIENT_\w+=0\.84,"):
        check_on(dqn, "gpu", 0.75 * 9, monkeypatch)
    with pytest.raises(JaxrlError, match="lower --replay-size, since no XLA_CLIENT_MEM_FRACTION"):
        check_on(dqn, "gpu", 0.75 * 7.4, monkeypatch)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.5")
    with pytest.raises(JaxrlError, match=r"50% of the GPU's 9\.00 GB: set XLA_PYTHON_\w+=0\.84,"):
        check_on(dqn, "gpu", 0.5 * 9, monkeypatch)
    check_on(dqn, "gpu", 0.84 * 9, monkeypatch)


def test_a_tpus_padding_is_counted(dqn, monkeypatch):
    check_on(dqn, "gpu", 10, monkeypatch)
    # Each frame takes 88 x 128 bytes.
    with pytest.raises(JaxrlError, match=r"replay needs 11\.2\d GB.* of memory is free"):
        check_on(dqn, "tpu", 10, monkeypatch)


def test_spectral_normalisation_adds_nothing_to_a_batch():
    settings = {"impala": 0.25, "spectral_norm": True}, {"impala": 0.25}
    one, other = (capacity.footprint(Programs(configure("dqn", None, s))) for s in settings)
    assert one == other
