"""A trained agent's settings and weights, from a run folder or from an exported file."""

import json
import sys
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from jaxrl.config.experiment import Config
from jaxrl.devices.programs import Programs
from jaxrl.errors import JaxrlError, warn
from jaxrl.registry import check_imported, import_plugins
from jaxrl.storage.agent_file import SUFFIX, read_agent, unflatten
from jaxrl.storage.arrays import read_tree
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.shipped import locate
from jaxrl.storage.snapshots import Snapshots


class Saved(NamedTuple):
    """Weights on the device, and what is known of them."""

    weights: Any
    training: dict[str, Any]
    """As in an exported file. It always has `step`."""


class Trained(Protocol):
    """All that it takes to play an agent, or to start a run from it."""

    config: Config

    def read(self, which: str, programs: Programs) -> Saved:
        """The "latest" or "best" weights, which must fit these programs."""


def open_trained(path: Path, own_game: bool = True) -> Trained:
    """Open a run folder or an exported file, and check all but the fit of its weights.

    Without `own_game` the caller must not make the game that `config` names, since a file's could
    import any module.
    """
    import_plugins()
    path = locate(path)
    if path.is_file():
        return _File(path, own_game)
    if path.suffix == SUFFIX and not path.exists():
        raise JaxrlError(f"{path} does not exist")
    return _Folder(path)


class _Folder:
    def __init__(self, path: Path) -> None:
        self._folder = RunFolder(path)
        self.config = self._folder.read_config()

    def read(self, which: str, programs: Programs) -> Saved:
        folder = self._folder
        path = Snapshots(folder.weights).newest(warn)
        if path is None:
            raise JaxrlError(
                f"{folder.path} has no weights yet: they are saved every --save-every steps"
            )
        about = json.loads((path / "about.json").read_text())[which]
        training = {"weights": which, **about, **folder.provenance()._asdict()}
        return Saved(read_tree(path / which, programs.learner_shape.weights), training)


class _File:
    def __init__(self, path: Path, own_game: bool) -> None:
        self._path, self._agent = path, read_agent(path)
        try:
            self.config = Config.of(self._agent.settings)
        except JaxrlError as error:
            check_imported(path, self._agent.training.get("plugins"), error)
            raise JaxrlError(f"{path} may need a newer jaxrl: {error}") from error
        # Gymnasium imports whatever stands before a colon, and a file may come from anyone.
        module = self.config.env.game.removeprefix("ale_py:").rpartition(":")[0]
        if own_game and module and module not in sys.modules:
            raise JaxrlError(
                f"{path} plays a game from the module {module!r}, and a file may not import one. "
                "If you trust that module, name it in JAXRL_PLUGINS or import it first"
            )

    def read(self, which: str, programs: Programs) -> Saved:
        arrays, _, training = self._agent
        # "latest" is every caller's default, so here it means whichever the file holds.
        if which == "best" and training.get("weights") != "best":
            raise JaxrlError(
                f"{self._path} holds only its run's latest weights: drop --weights best, "
                "or export the run with it"
            )
        return Saved(unflatten(self._path, arrays, programs.learner_shape.weights), training)
