"""Reading a run's weights, which is all that playing needs of its folder."""

import json
from collections.abc import Callable
from typing import Any

from jaxrl.devices.programs import Programs
from jaxrl.errors import JaxrlError
from jaxrl.storage.arrays import read_tree
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.snapshots import Snapshots

Warn = Callable[[str], None]


def read_weights(folder: RunFolder, which: str, programs: Programs, warn: Warn) -> tuple[Any, int]:
    """A run's "latest" or "best" weights, and the step that they are from."""
    path = Snapshots(folder.weights).newest(warn)
    if path is None:
        raise JaxrlError(
            f"{folder.path} has no weights yet: they are saved every --save-every steps"
        )
    step = json.loads((path / "about.json").read_text())[which]["step"]
    return read_tree(path / which, programs.learner_shape.weights), step
