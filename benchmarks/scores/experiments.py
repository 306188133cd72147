"""The runs behind each table of docs/results.md. Seed 0 is for tuning; the others report."""

from typing import NamedTuple

from jaxrl.envs.config import SUITES


class Experiment(NamedTuple):
    """Arguments of `python -m jaxrl.train` by run name, and what to measure."""

    runs: dict[str, str]
    goal: float | None = None
    evaluate: int = 0
    """Games to evaluate the last weights on."""
    minutes: float | None = None
    games: int | None = None
    """Training games after which a run stops."""
    draw: bool = True
    separate_axes: bool = False
    dopamine: tuple[str, ...] = ()
    """For each panel, the game whose published curves are drawn in it."""
    reproduces: str | None = None
    """Dopamine's agent whose scores each game's run should match."""


_SEEDS = (1, 2, 3)
_GAMES = ("KungFuMaster", "CrazyClimber", "Breakout")
_SCALES = ("rescale", "popart", "spectral")
# Each scale's best in "catch-tuning".
_CATCH_RATES = {"rescale": "3e-3", "popart": "3e-4", "spectral": "3e-4"}
# The loss and the rescaling of the Spectral DQN paper.
_UNCLIPPED = "--loss squared --rescale-eps 0.01"
# The pong preset with the score in view, since that tells how large the next reward is.
_SCORE_IN_VIEW = (
    f"pong --game ExponentialPong {_UNCLIPPED} --crop 0,10,0,0 --frame-size 40,40"
    " --replay uniform --dueling"
)
# Atlantis needs the top of the screen, its three guns, and returns that go on after a hit.
_PONGLANTIS = (
    f"pong --game Ponglantis {_UNCLIPPED} --crop 0,10,0,0 --frame-size 40,40 --no-point-ends-return"
    " --actions NOOP,FIRE,RIGHTFIRE,LEFTFIRE --steps 600k --learning-rate-steps 600k"
)
_PINBALL = f"dqn-fast --game VideoPinball {_UNCLIPPED} --steps 600k"
_ADAMS = {
    f"rate{rate}-eps{eps}": f"--learning-rate {rate} --optimizer-eps {eps}"
    for rate, eps in (("1e-3", "1e-5"), ("5e-4", "1e-3"), ("1e-3", "1e-2"))
}
# Each scale has its best Adam in "exponential-pong-tuning", and the threshold has the preset's.
_EXPONENTIAL = {
    "rescale": f"--scale rescale {_ADAMS['rate1e-3-eps1e-2']}",
    "popart": f"--scale popart {_ADAMS['rate1e-3-eps1e-5']}",
    "spectral": f"--scale spectral {_ADAMS['rate5e-4-eps1e-3']}",
    "threshold": "--scale spectral --spectral-threshold 0.3",
}
# With less exploration a paddle can stick to the wall at a score of 0, and never learn better.
_LONGER = "--steps 800k --learning-rate-steps 800k --epsilon-final 0.04"
# The general benchmark: its protocol, and the games that a recipe may be tuned on.
GENERAL = "--steps 500k --sticky 0.25 --eval-epsilon 0.01"
TUNING_GAMES = (
    *("Assault", "Boxing", "Breakout", "DemonAttack"),
    *("Freeway", "MsPacman", "Qbert", "RoadRunner"),
)
# Seed 1 was played on two of the tuning games before the recipe was fixed.
SEEDS_100K = (2, 3, 4)
# The flags that take each main part out of `atari-100k`.
ABLATIONS = {
    "encoder": "--frame-size 42 --padding valid --convs 32@3/3,32@3/1p2 --dense 256",
    "augmentation": "--shift 0 --no-mirror",
    "priorities": "--priority-exponent 0",
    "optimism": "--quantile-optimism 0",
}
_LONG_GAMES = ("Boxing", "Breakout", "MsPacman", "Qbert")
# Lower rates, a larger replay, and rewards that are not clipped.
_LONG = (
    "--steps 2M --learning-rate 7.5e-4 --final-learning-rate 5e-5 --weight-decay 0.05"
    " --replay-size 1M --scale none --reward-units 64"
)
_CITED_GAMES = ("Assault", "Breakout")
# These runs take hours, so they save often enough to be resumed.
_QR_DQN = "qr-dqn --importance-exponent 0.5 --steps 500k --save-every 100k"
_SOAK = "dqn --replay-size 20k --warmup 1k --save-every 10k"
_ENDLESS = "--seed 1 --steps 1B"
_TO_15 = "--seed 1 --stop-at-score 15"

EXPERIMENTS = {
    "pong": Experiment({f"seed{s}": f"--seed {s} --stop-at-score 18" for s in _SEEDS}, goal=18),
    "pong-default": Experiment({"seed0": "--seed 0"}, goal=18, evaluate=30, draw=False),
    "pong-variants": Experiment(
        {
            **{scale: f"--scale {scale} {_TO_15}" for scale in _SCALES},
            **{
                f"balanced-seed{s}": f"--replay balanced --seed {s} --stop-at-score 15 --steps 1M"
                for s in _SEEDS
            },
        },
        goal=15,
    ),
    "catch": Experiment(
        {
            f"{name}-seed{s}": f"catch-{name} --learning-rate {rate} --seed {s}"
            for name, rate in _CATCH_RATES.items()
            for s in _SEEDS
        }
    ),
    "catch-tuning": Experiment(
        {
            f"{name}-rate{rate}": f"catch-{name} --learning-rate {rate}"
            for name in _SCALES
            for rate in ("1e-4", "3e-4", "1e-3", "3e-3")
        }
        # Rescaling alone was best at the grid's edge.
        | {"rescale-rate1e-2": "catch-rescale --learning-rate 1e-2"},
        draw=False,
    ),
    "pong-balanced-full": Experiment(
        {"seed1": "pong-balanced --seed 1 --steps 1M"}, evaluate=30, games=220
    ),
    "atari-baseline": Experiment(
        {game: f"dqn-fast --game {game} {GENERAL} --seed 0" for game in TUNING_GAMES},
        evaluate=10,
        draw=False,
    ),
    "atari": Experiment(
        {game: f"atari --game {game} --seed 1" for game in SUITES["atari100k"]},
        evaluate=10,
        draw=False,
    ),
    "atari-100k": Experiment(
        {
            f"{game}-seed{seed}": f"atari-100k --game {game} --seed {seed}"
            for seed in SEEDS_100K
            for game in SUITES["atari100k"]
        },
        evaluate=30,
        draw=False,
    ),
    "atari-100k-ablation": Experiment(
        {
            f"{game}-{part}": f"atari-100k --game {game} --seed {SEEDS_100K[0]} {flags}"
            for part, flags in ABLATIONS.items()
            for game in TUNING_GAMES
        },
        evaluate=30,
        draw=False,
    ),
    "atari-long": Experiment(
        {game: f"atari --game {game} --seed 1 {_LONG}" for game in _LONG_GAMES},
        evaluate=10,
        separate_axes=True,
        dopamine=_LONG_GAMES,
    ),
    "pong-sticky": Experiment(
        {f"seed{s}": f"pong-sticky --seed {s}" for s in _SEEDS}, evaluate=30, dopamine=("Pong",)
    ),
    "qr-dqn": Experiment(
        {game: f"{_QR_DQN} --game {game} --seed 1" for game in _CITED_GAMES},
        separate_axes=True,
        dopamine=_CITED_GAMES,
        reproduces="QR-DQN",
    ),
    "drq": Experiment(
        {game: f"drq --game {game} --seed 1" for game in TUNING_GAMES[:4]},
        evaluate=100,
        separate_axes=True,
    ),
    "ppo-cleanrl": Experiment({"seed1": "ppo-cleanrl --game Breakout --seed 1"}),
    "pqn-fast": Experiment(
        {game: f"pqn-fast --game {game} --seed 1" for game in _GAMES},
        evaluate=10,
        separate_axes=True,
        dopamine=_GAMES,
    ),
    "exponential-pong-tuning": Experiment(
        {
            f"{scale}-{name}": f"{_SCORE_IN_VIEW} --scale {scale} {adam} --learning-rate-steps 400k"
            for scale in _SCALES
            for name, adam in _ADAMS.items()
        },
        evaluate=30,
        draw=False,
    ),
    "exponential-pong": Experiment(
        {
            f"{name}-seed{s}": f"{_SCORE_IN_VIEW} {flags} {_LONGER} --seed {s}"
            for name, flags in _EXPONENTIAL.items()
            for s in (3, 4)  # the recipe was chosen after seeing seeds 0 to 2
        },
        evaluate=30,
    ),
    "ponglantis": Experiment(
        {scale: f"{_PONGLANTIS} --scale {scale} --seed 1" for scale in _SCALES}, evaluate=30
    ),
    "pinball": Experiment(
        {scale: f"{_PINBALL} --scale {scale} --seed 1" for scale in _SCALES}, evaluate=30
    ),
    "recall": Experiment(
        {name: f"{name} --game Recall --steps 100k --seed 1" for name in ("r2d2-fast", "dqn-fast")},
        evaluate=1000,
    ),
    "one-frame": Experiment(
        {
            "r2d2-fast": f"r2d2-fast --game Pong --stack 1 {_TO_15}",
            "dqn-fast": "dqn-fast --game Pong --stack 1 --steps 160k --seed 1",
        },
        goal=15,
    ),
    "gravitar": Experiment(
        {"seed1": "gravitar-lstm --seed 1"}, evaluate=30, dopamine=("Gravitar",)
    ),
    "kungfu-fast": Experiment(
        {f"seed{s}": f"a2c-fast --seed {s}" for s in _SEEDS},
        goal=12_000,
        evaluate=30,
        dopamine=("KungFuMaster",),
    ),
    "kungfu": Experiment(
        {
            "a3c": "a3c --seed 1",
            "popart": "a2c-popart --seed 1 --stop-at-score 23k",
            "kungfu": "kungfu --seed 1 --stop-at-score 7000",
        },
        evaluate=30,
    ),
    "soak": Experiment(
        {"dqn": f"{_SOAK} --no-fire-on-life --epsilon-steps 1M {_ENDLESS}"},
        minutes=30,
        draw=False,
    ),
    "kungfu-lstm": Experiment(
        {"seed1": "kungfu-lstm --seed 1"}, evaluate=30, dopamine=("KungFuMaster",)
    ),
}
