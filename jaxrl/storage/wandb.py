"""The logs again, as one run of Weights & Biases across all resumes."""

import heapq
import importlib.util
import os
import secrets
from typing import Any

from jaxrl.config.experiment import Config
from jaxrl.errors import JaxrlError
from jaxrl.storage.files import write_text
from jaxrl.storage.folder import RunFolder
from jaxrl.storage.rows import Row, read_rows
from jaxrl.storage.tensorboard import scalars


def check_wandb() -> None:
    """Refuse a run whose logs could not be sent."""
    if not importlib.util.find_spec("wandb"):
        raise JaxrlError('--wandb needs a package: pip install ".[wandb]" in the jaxrl clone')
    import wandb

    try:
        if wandb.setup().settings.mode in ("online", "shared"):
            wandb.login()
    except wandb.Error as error:
        raise _refusal(error) from error


class WandbRun:
    """Its steps are the run's. Each start sends whatever rows of the logs the service lacks."""

    def __init__(self, folder: RunFolder, config: Config) -> None:
        import wandb

        named = folder.path / "wandb" / "id.txt"
        if not named.exists():
            named.parent.mkdir(exist_ok=True)
            write_text(named, secrets.token_hex(8))
        try:
            self._run: Any = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "jaxrl"),
                name=os.environ.get("WANDB_NAME", folder.path.resolve().name),
                id=named.read_text(encoding="utf-8").strip(),
                dir=folder.path,
                resume="allow",
                reinit="create_new",  # beside any run of the caller's own
                settings=wandb.Settings(console="off"),  # which would hide the progress bar
            )
        except wandb.Error as error:
            raise _refusal(error) from error
        self._run.config.update(config.settings(), allow_val_change=True)
        self._first_new = self._run.step
        logs = {"metrics": folder.metrics, "evaluations": folder.evaluations}
        rows = [
            [(log, row) for row in read_rows(path, lambda _: None)] for log, path in logs.items()
        ]
        for log, row in heapq.merge(*rows, key=lambda pair: pair[1]["step"]):
            self.write(log, row)

    def write(self, log: str, row: Row) -> None:
        """Add a row of "metrics" or "evaluations"."""
        # After a crash the run repeats steps that were sent before, and the service keeps those.
        if row["step"] >= self._first_new:
            axes = {"frames": row["frames"], "seconds": row["seconds"]}
            self._run.log(scalars(log, row) | axes, step=int(row["step"]))

    def close(self) -> None:
        """Send what is left."""
        self._run.finish()


def _refusal(error: Exception) -> JaxrlError:
    return JaxrlError(
        f"--wandb cannot start: {str(error).strip().rstrip('.')}. Run wandb login, or set "
        "WANDB_MODE=offline"
    )
