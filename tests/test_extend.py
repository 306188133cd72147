import os

import flax.linen as nn
import pytest

from jaxrl import JaxrlError
from jaxrl.agents.scales import SCALES
from jaxrl.extend import Scale, register_scale, register_torso
from tests.helpers import ROOT, blocks, python, weights_of


@pytest.mark.slow
def test_the_manuals_parts_train_and_a_new_process_finds_them(tmp_path):
    page = ROOT / "docs" / "extending.md"
    module, use = blocks("python", page)
    (tmp_path / "my_parts.py").write_text(module, encoding="utf-8")
    trained = python("-c", use, cwd=tmp_path)
    assert trained.returncode == 0, trained.stderr
    assert "params.torso.own.Dense_1.kernel" in weights_of(tmp_path / "runs/mine")

    plugged = os.environ | {"JAXRL_PLUGINS": "my_parts"}
    played = python("-m", "jaxrl.evaluate", "runs/mine", "--games=5", cwd=tmp_path, env=plugged)
    assert "mean score 1,000.00" in played.stdout, played


def test_an_unknown_name_imports_the_plugins(tmp_path, monkeypatch):
    source = "from jaxrl.extend import *\nclass Own(Scale): ...\nregister_scale('own', Own)"
    (tmp_path / "own_scale.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(JaxrlError, match=r"unknown --scale 'own'.*JAXRL_PLUGINS"):
        SCALES["own"]
    monkeypatch.setenv("JAXRL_PLUGINS", "own_scale")
    assert SCALES["own"].__name__ == "Own"
    del SCALES._parts["own"]
    monkeypatch.setenv("JAXRL_PLUGINS", "own_scale,no_such_module")
    with pytest.raises(JaxrlError, match="cannot import no_such_module"):
        SCALES["other"]


@pytest.mark.parametrize(
    ("register", "name", "part", "message"),
    [
        (register_scale, "clip", Scale, "built in"),
        (register_scale, "My Scale", Scale, "a-z"),
        (register_scale, "mine", dict, "subclass"),
        (register_torso, "standard", nn.LayerNorm, "built in"),
        (register_torso, "mine", nn.Dense(3), "module's class"),
    ],
)
def test_a_part_that_cannot_work_is_refused(register, name, part, message):
    with pytest.raises(JaxrlError, match=message):
        register(name, part)
