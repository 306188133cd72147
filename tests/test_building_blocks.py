"""What the three packages of building blocks promise alike: names, examples and a light import."""

import ast
import doctest
import importlib
import inspect

import jax
import numpy as np
import pytest

from tests.helpers import ROOT, blocks

PAGE = ROOT / "docs/building-blocks.md"
BLOCKS = {
    "jaxrl.envs": "VectorGames",
    "jaxrl.networks": "PolicyNetwork QNetwork",
    "jaxrl.replay": "PrioritizedReplay SequenceReplay UniformReplay stack_frames",
}
RECORDS = {"jaxrl.envs": "Outcome Spec Step", "jaxrl.replay": "Sequences Transitions"}


@pytest.mark.parametrize("name", BLOCKS)
def test_python_type_checkers_and_the_manual_have_the_same_names(name):
    package = importlib.import_module(name)
    promised = {*BLOCKS[name].split(), *RECORDS.get(name, "").split()}
    assert set(package.__all__) == promised <= set(dir(package))
    (typed,) = [n for n in ast.parse(inspect.getsource(package)).body if isinstance(n, ast.If)]
    homes = {alias.name: line.module for line in typed.body for alias in line.names}
    assert homes == {item: getattr(package, item).__module__ for item in promised}
    assert [item for item in promised if f"`{item}`" not in PAGE.read_text("utf-8")] == []
    assert not hasattr(package, "JaxrlError")  # which the modules behind it do have


@pytest.mark.parametrize(
    ("package", "name"), [(package, name) for package in BLOCKS for name in BLOCKS[package].split()]
)
def test_a_docstrings_example_runs(package, name):
    (example, *_) = doctest.DocTestFinder().find(getattr(importlib.import_module(package), name))
    failed, tried = doctest.DocTestRunner().run(example)
    assert tried
    assert not failed


@pytest.mark.slow
def test_the_manuals_examples_run():
    names = {}
    for block in blocks("python", PAGE):
        exec(block, names)
    assert all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(names["gradients"]))
