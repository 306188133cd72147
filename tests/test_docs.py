"""The manual's code runs, its commands parse, and its links lead somewhere."""

import importlib
import re
import shlex

import pytest

from jaxrl.cli import Parser
from jaxrl.configure import configure
from jaxrl.presets import PRESETS
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, *pages):
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    found = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert found
    return found


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(
        "python", *(ROOT / f"docs/{p}.md" for p in ("training", "playing", "losses"))
    ):
        exec(block, names)
    assert names["result"].steps == 8000
    assert abs(names["score"]) == 1


def test_the_config_example_is_accepted(tmp_path):
    (tmp_path / "c.toml").write_text(*blocks("toml", *PAGES))
    assert configure(None, tmp_path / "c.toml", {}).network.dense == (256, 128)


class Parsed(Exception):
    pass


def test_the_commands_parse(monkeypatch):
    read = Parser.read

    def stop_after_reading(self, argv):
        raise Parsed(read(self, argv))

    monkeypatch.setattr(Parser, "read", stop_after_reading)
    commands = re.findall(r"-m (jaxrl\.\w+)(.*)", "".join(blocks("sh", *PAGES)))
    assert len(commands) > 8
    for module, arguments in commands:
        with pytest.raises(Parsed):
            importlib.import_module(module).main(shlex.split(arguments, comments=True))


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [title.lower().replace(" ", "-") for title in titles], (
                    page,
                    anchor,
                )


def test_every_preset_and_loss_is_in_the_manual():
    *agents, losses = (
        (ROOT / f"docs/{p}.md").read_text("utf-8")
        for p in ("algorithms", "r2d2", "actor-critic", "losses")
    )
    algorithms = "".join(agents)
    assert [name for name in PRESETS if f"`{name}`" not in algorithms] == []
    names = set(importlib.import_module("jaxrl.losses").__all__) - {"VTrace"}
    assert [name for name in names if f"`{name}`" not in losses] == []
