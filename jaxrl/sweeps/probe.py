"""What only JAX can say about a sweep, asked in a process that then frees the accelerator."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl.config.experiment import Config
from jaxrl.errors import JaxrlError, warn
from jaxrl.sweeps.cell import Cell, plugin_variable
from jaxrl.sweeps.child import environment

# Neither the fit of a config to its game nor the size of its replay depends on these.
_NEUTRAL = {"seed": 0, "device": "auto", "devices": 1}


class Findings(NamedTuple):
    """JAX's default platform, its number of devices, and each cell's bytes of replay by name."""

    platform: str
    devices: int
    replay: dict[str, int]
    card: int = 0
    """A GPU's bytes, or 0 if they are not known."""
    footprint: Mapping[str, int] = {}
    """Each cell's bytes on a GPU, if `card` is known."""


def probe(cells: Sequence[Cell]) -> Findings:
    """Refuse any cell whose settings do not fit its game, warn of doubts, and measure all."""
    questions: dict[str, str] = {}
    keys = {}
    for cell in cells:
        settings = {k: _NEUTRAL.get(k, value) for k, value in cell.config.settings().items()}
        keys[cell.name] = key = json.dumps(settings)
        questions.setdefault(key, cell.name)
    variables = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | plugin_variable(cells)
    if all(cell.config.driver.device == "cpu" for cell in cells):
        variables["JAX_PLATFORMS"] = "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "answer.json"  # not stdout, on which a game may print
        process = subprocess.run(
            [sys.executable, "-m", __name__, str(path)],
            input=json.dumps(questions),
            env=environment(variables),
            capture_output=True,
            text=True,
            errors="replace",
        )
        if process.returncode:
            reason = process.stderr.strip().rpartition("\n")[2] or f"status {process.returncode}"
            raise JaxrlError(f"cannot check the sweep's runs: {reason}")
        answer = json.loads(path.read_bytes())
    if "error" in answer:
        raise JaxrlError(answer["error"])
    for line in answer["warnings"]:
        warn(line)
    replay = {name: answer["replay"][key] for name, key in keys.items()}
    footprint = {name: answer["footprint"][key] for name, key in keys.items()}
    return Findings(answer["platform"], answer["devices"], replay, answer["card"], footprint)


def _answer(questions: dict[str, str]) -> dict[str, Any]:
    import jax

    from jaxrl.devices.capacity import card_bytes, footprint, tree_bytes
    from jaxrl.devices.programs import Programs
    from jaxrl.registry import import_plugins
    from jaxrl.training.doubts import doubts
    from jaxrl.training.unused import unused_warning

    import_plugins()
    platform, devices, replay = jax.default_backend(), jax.local_device_count(), {}
    card, whole = min(map(card_bytes, jax.local_devices())), {}
    warnings: list[str] = []
    searched = set()
    for key, name in questions.items():
        try:
            programs = Programs(config := Config.of(json.loads(key)))
        except JaxrlError as error:
            return {"error": f"{name}: {error}"}
        replay[key] = tree_bytes(programs.memory_shape)
        whole[key] = card and round(sum(footprint(programs).values()))
        warnings += doubts(programs)
        # The search takes seconds, and one Atari game stands for them all.
        like = config if programs.spec.fields else config.replace(game="Pong", emulator="auto")
        if like not in searched:
            searched.add(like)
            warnings += unused_warning(config, programs.spec)
    sizes = {"replay": replay, "card": card, "footprint": whole}
    return {"platform": platform, "devices": devices, "warnings": warnings} | sizes


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(_answer(json.load(sys.stdin))))
