"""Starting and resuming a run: the checks before it, and the words around it."""

import contextlib
import dataclasses
import itertools
import re
import shlex
import tempfile
from pathlib import Path
from typing import Any

import jax

from jaxrl.envs.atari import envpool_installed
from jaxrl.envs.make import describe_protocol
from jaxrl.errors import JaxrlError
from jaxrl.runtime import hosts
from jaxrl.runtime.allocator import keeping_scratch
from jaxrl.runtime.capacity import check_fits, format_bytes, tree_bytes
from jaxrl.runtime.cluster import Cluster
from jaxrl.runtime.config import RECENT_GAMES, Config, RunConfig
from jaxrl.runtime.display import Display, warn
from jaxrl.runtime.folder import RunFolder
from jaxrl.runtime.loop import Loop
from jaxrl.runtime.plotting import plot_runs
from jaxrl.runtime.programs import Programs
from jaxrl.runtime.recording import check_recordable
from jaxrl.runtime.results import Result
from jaxrl.runtime.signals import Signals
from jaxrl.runtime.snapshots import Snapshots
from jaxrl.runtime.state import State, fresh_state, read_checkpoint, read_weights
from jaxrl.settings import flag

# What a resume may change: nothing here alters what the agent sees or learns.
_CHANGEABLE = {field.name for field in dataclasses.fields(RunConfig)} | {"threads", "device"}
_CHANGEABLE -= {"preset", "seed", "init_from"}


def start_run(
    config: Config, out: Path | None, cluster: Cluster, quiet: bool, started: float
) -> Result:
    """Check everything, and only then make the folder and train."""
    folder, display = RunFolder(out or _unused_folder(config)), Display(quiet, not cluster.rank)
    with hosts.joined(cluster, config), contextlib.ExitStack() as stack:
        with hosts.together():
            own = _own_folder(folder, stack)
            own.check_unused(config)
            programs = _prepare(config)
            weights = _initial_weights(programs)
        with hosts.together():
            stack.enter_context(own.create(config))
        _introduce(programs, display)
        state = fresh_state(programs, weights)
        result = _train(programs, state, own, Snapshots(own.checkpoints), display, started)
        return dataclasses.replace(result, folder=folder.path)


def resume_run(
    folder: RunFolder, config: Config, cluster: Cluster, quiet: bool, started: float
) -> Result:
    """Continue from the newest intact checkpoint, under the run's settings or a longer `config`."""
    display = Display(quiet, not cluster.rank)
    with hosts.joined(cluster, config), contextlib.ExitStack() as stack:
        with hosts.together():
            own = _own_folder(folder, stack)
            stack.enter_context(own.lock())
            saved = folder.read_config()
            _check_changes(saved, config)
            _check_emulator(config)
            programs = _prepare(config)
            checkpoints = Snapshots(folder.checkpoints)
            path = checkpoints.newest(display.warn)
            reached = _check_progress(folder, path, saved, config)
        hosts.check_same({"resume": f"a checkpoint of step {reached:,}"})
        _introduce(programs, display)
        if changed := folder.changed_libraries():
            listed = ", ".join(changed)
            display.warn(f"Libraries have changed ({listed}): this resume may not be exact.")
        if path is None:
            display.say("The run has no checkpoint yet, so it starts again from step 0.")
            state = fresh_state(programs, _initial_weights(programs))
        else:
            display.say(f"Resuming from step {reached:,}; replaying the games in progress.")
            state = read_checkpoint(path, programs, display.warn)
        if state.tally.reached(config.run.stop_at_score):
            display.warn(
                "The run has already reached its score: add --stop-at-score none to go on."
            )
        if config != saved or own is not folder:
            own.write_config(config)
        checkpoints = checkpoints if own is folder else Snapshots(own.checkpoints)
        result = _train(programs, state, own, checkpoints, display, started)
        return dataclasses.replace(result, folder=folder.path)


def _own_folder(folder: RunFolder, stack: contextlib.ExitStack) -> RunFolder:
    """Other hosts run the same loop as host 0, so that they stay in step, in a scratch folder."""
    if jax.process_index() == 0:
        return folder
    return RunFolder(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="jaxrl-"))))


def _check_progress(folder: RunFolder, path: Path | None, saved: Config, config: Config) -> int:
    if path is None and Snapshots(folder.weights).all():
        raise JaxrlError(
            f"{folder.path} has weights but no checkpoint: start a new run with --init-from"
        )
    reached = int(path.name.split("-")[-1]) if path else 0
    if config.run.steps < min(reached, saved.run.steps):
        raise JaxrlError(f"--steps {config.run.steps:,} is less than the {reached:,} already taken")
    return reached


def _prepare(config: Config) -> Programs:
    programs = Programs(config)
    check_fits(programs)
    if config.run.video_every:
        check_recordable(config.env)
    return programs


def _initial_weights(programs: Programs) -> Any:
    source = programs.config.run.init_from
    if source is None:
        return None
    folder = RunFolder(Path(source))
    folder.read_config()
    return read_weights(folder, "latest", programs, warn)[0]


def _check_changes(saved: Config, config: Config) -> None:
    before = saved.settings()
    for name, value in config.settings().items():
        if value != before[name] and name not in _CHANGEABLE:
            raise JaxrlError(
                f"a resume cannot change {flag(name)} from {before[name]} to {value}: "
                "start a new run, with --init-from to keep the weights"
            )


def _check_emulator(config: Config) -> None:
    if config.env.emulator == "envpool" and not envpool_installed():
        raise JaxrlError(
            'this run uses EnvPool: pip install ".[envpool]" in the jaxrl clone, or start a new '
            "run with --init-from"
        )


def _train(
    programs: Programs,
    state: State,
    folder: RunFolder,
    checkpoints: Snapshots,
    display: Display,
    started: float,
) -> Result:
    with Signals(alone=jax.process_count() == 1) as signals:
        loop = Loop(programs, state, folder, checkpoints, display, signals, started)
        try:
            if programs.config.run.init_from and not state.tally.steps:
                loop.save()  # from here on the run does not need its source
            with keeping_scratch():
                loop.run()
        except JaxrlError:
            with contextlib.suppress(OSError):  # the curves may show what went wrong
                _plot(folder)
            raise
        finally:
            loop.close()
        _plot(folder)
        hosts.tell("saved")  # no host leaves while another still writes
    tally, times = state.tally, loop.stopwatch.times()
    result = Result(folder.path, tally.score, tally.steps, tally.games, loop.seconds, times)
    display.say(_farewell(result, programs.config, interrupted=signals.received is not None))
    signals.pass_on()
    return result


def _plot(folder: RunFolder) -> None:
    if jax.process_index() == 0:
        plot_runs([folder], folder.plot)


def _unused_folder(config: Config) -> Path:
    name = re.sub(r"[^\w.-]+", "-", f"{config.env.game}-{config.run.preset}-seed{config.run.seed}")
    paths = (Path("runs") / (f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _introduce(programs: Programs, display: Display) -> None:
    config, device = programs.config, jax.local_devices()[0]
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
    if (warmup := config.schedule.warmup) >= config.run.steps and config.uses("warmup"):
        display.warn(f"Learning starts at --warmup {warmup:,}, after this run's last step.")


def _farewell(result: Result, config: Config, interrupted: bool) -> str:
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
