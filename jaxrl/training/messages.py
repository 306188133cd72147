"""A run's first lines and its last."""

import shlex

import jax

from jaxrl.config.experiment import RECENT_GAMES, Config
from jaxrl.devices.capacity import format_bytes, tree_bytes
from jaxrl.devices.programs import Programs
from jaxrl.envs.make import describe_protocol
from jaxrl.training.display import Display
from jaxrl.training.result import Result


def introduce(programs: Programs, display: Display) -> None:
    """Say what is about to run, and on what."""
    config, device = programs.config, programs.placement.local[0]
    emulator, protocol = describe_protocol(config.env)
    kind = "" if device.device_kind == device.platform else f" ({device.device_kind})"
    if (count := config.driver.devices) > 1:
        kind += f" x {count}, on {jax.process_count()} host(s)"
    if workers := config.driver.workers:
        emulator += f", {workers} asynchronous worker(s), so the run is not repeatable bit for bit"
    sizes, size = programs.sizes, format_bytes(tree_bytes(programs.memory_shape))
    display.say(
        f"Run       {config.run.preset} on {config.env.game}, seed {config.run.seed}, "
        f"{config.run.steps:,} steps\n"
        f"Device    {device.platform}{kind}\n"
        f"Emulator  {emulator}\n"
        f"Protocol  {protocol}\n"
        f"{sizes.memory.capitalize():10}{sizes.contents}, {size}"
    )
    if sizes.warmup >= config.run.steps:
        display.warn(f"Learning starts at --warmup {sizes.warmup:,}, after this run's last step.")


def farewell(result: Result, config: Config, interrupted: bool) -> str:
    """How the run ended, and the commands to try next."""
    name = str(result.folder)
    where = shlex.quote(f"./{name}" if name.startswith("-") else name)
    score = "no game has finished"
    if result.score is not None:
        score = f"{result.score:,.2f} over the last {min(result.games, RECENT_GAMES)} games"
    resume = f"python -m jaxrl.train --resume {where}"
    if not interrupted:
        resume += f" --steps {2 * config.run.steps}"
        resume += "" if config.run.stop_at_score is None else " --stop-at-score none"
    total = sum(result.times.values())
    shares = ", ".join(f"{name} {time / (total or 1):.0%}" for name, time in result.times.items())
    return (
        f"{'Interrupted and saved' if interrupted else 'Finished'} at step {result.steps:,}, "
        f"after {result.seconds:,.0f} s\n"
        f"Score     {score}\n"
        f"Time      {shares if total else 'not split, since that starts after the first update'}\n"
        f"Folder    {result.folder}\n"
        f"Next      python -m jaxrl.evaluate {where}\n"
        f"          python -m jaxrl.watch {where}\n"
        f"          {resume}"
    )
