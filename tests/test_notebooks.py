"""Each notebook runs from top to bottom in a real kernel, with a tiny budget."""

import nbclient
import nbformat
import pytest

from tests.helpers import ROOT, SEQUENCES, TINY

SMALL = TINY | {"quiet": True, "tensorboard": False, "max_game_steps": 40, "save_every": 0}
SMALL["cpu_tuning"] = False  # which is slow to compile
del SMALL["steps"]
BUDGETS = {
    "dqn_pong": {"STEPS": 200, "GAMES": 1, "SETTINGS": SMALL | {"replay_size": 800}},
    "actor_critic_kungfu": {"STEPS": 200, "GAMES": 1, "SETTINGS": SMALL},
    "r2d2_memory": {
        "RECALL_STEPS": 200,
        "GRAVITAR_STEPS": 200,
        "GAMES": 1,
        "SETTINGS": SMALL | SEQUENCES,
    },
    "value_scales": {"STEPS": 200, "GAMES": 1, "SETTINGS": SMALL},
    "losses_in_your_agent": {"UPDATES": 120},
}


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda p: p.stem)
def test_a_notebook_runs_and_shows_its_plots_and_play(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)  # importing EnvPool may have set it
    book = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in book.cells), "commit it without its outputs"
    (parameters,) = [cell for cell in book.cells if "parameters" in cell.metadata.get("tags", [])]
    for name, value in BUDGETS[path.stem].items():
        assert name in parameters.source
        parameters.source += f"\n{name} = {value!r}"
    if path.stem == "losses_in_your_agent":  # a random player scores 22
        book.cells.append(nbformat.v4.new_code_cell("assert scores[-20:].mean() > 60"))

    nbclient.execute(book, cwd=tmp_path, timeout=600, startup_timeout=300)
    shown = [output.get("data", {}) for cell in book.cells for output in cell.get("outputs", [])]
    assert any("image/png" in data for data in shown)
    has_video = any("<video" in data.get("text/html", "") for data in shown)
    assert has_video == (path.stem != "losses_in_your_agent")
