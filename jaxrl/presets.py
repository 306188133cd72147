"""Named experiments. Each lists only what differs from the settings' defaults."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    """A line for `--help`, and settings by name."""

    summary: str
    settings: dict[str, Any]


_FAST = {
    "frame_size": 42,
    "life_ends_return": True,
    "convs": "16@6/3,32@4/2",
    "dense": 128,
    "norm": "layer",
    "pixels": "foreground",
    "init": "he",
    "replay_size": 100_000,
    "batch_size": 64,
    "warmup": 5000,
    "update_period": 16,
    "target_period": 1600,
    "epsilon_steps": 40_000,
    "n_step": 5,
    "loss": "huber",
    "learning_rate": 5e-4,
    "optimizer_eps": 1e-5,
    "clip_grad_norm": 10,
}

_PONG = _FAST | {
    "steps": 400_000,
    "num_envs": 8,
    "crop": (34, 16, 0, 0),
    "actions": "NOOP,RIGHT,LEFT",
    "point_ends_return": True,
    "convs": "16@8/4,32@3/2",
    "dense": 384,
    "replay": "prioritized",
    "priority_exponent": 0.5,
    "importance_exponent": 0.5,
    "importance_steps": 200_000,
    "update_period": 8,
    "target_period": 400,
    "epsilon_final": 0.005,
    "epsilon_steps": 25_000,
    "n_step": 8,
    "discount": 0.995,
    "learning_rate": 4e-4,
    "final_learning_rate": 1e-4,
    "learning_rate_steps": 400_000,
}

_STANDARD = {
    "steps": 10_000_000,
    "num_envs": 8,
    "life_ends_return": True,
    "save_every": 1_000_000,
}

# Dann and Thangarajah (2021), from the authors' defaults.
_UNCLIPPED = _STANDARD | {
    "game": "ExponentialPong",
    "fire_on_reset": False,
    "warmup": 50_000,
    "target_period": 10_000,
    "n_step": 3,
    "discount": 0.99 ** (1 / 3),
    "rescale_eps": 0.01,
    "learning_rate": 2.5e-5,
    "optimizer_eps": 1.5625e-4,
}

_BALANCED = {
    "steps": 300_000,
    "num_envs": 1,
    "sticky": 0.25,
    "noops": 0,
    "fire_on_reset": False,
    "max_pool": False,
    "crop": (35, 16, 0, 0),
    "actions": "NOOP,RIGHT,LEFT",
    "point_ends_return": True,
    "norm": "batch",
    "replay": "balanced",
    "replay_size": 80_000,
    "warmup": 3000,
    "warmup_games": 30,
    "period_unit": "games",
    "update_period": 1,
    "target_period": 1,
    "updates": 200,
    "max_repeats": 4,
    "epsilon_decay": 0.989,
    "epsilon_final": 0.05,
    "discount": 1.0,
    "won_discount": 1.0,
    "bootstrap_limit": 0.95,
    "loss_weight": 64,  # the mean of ½δ² over 32 becomes the sum of δ²
    "optimizer": "rmsprop",
    "learning_rate": 3e-5,
}

_CATCH = _FAST | {
    "game": "DoublingCatch",
    "steps": 600_000,
    "save_every": 300_000,
    "stack": 1,
    "norm": "none",
    "target_period": 800,
    "n_step": 3,
    "discount": 0.98,
    "loss": "squared",
    "rescale_eps": 0.01,
    "stats_step": 1e-3,
    "learning_rate": 3e-4,
    "optimizer_eps": 1.5e-4,
    "clip_grad_norm": None,
}

PRESETS = {
    "pong": Preset("wins Pong in minutes on two CPU cores (the default)", _PONG),
    "dqn-fast": Preset("a general CPU recipe (the default for any other game)", _FAST),
    "dqn": Preset("standard DQN: Nature network, 1M replay", _STANDARD | {"loss_weight": 2}),
    "dqn-squash": Preset("unclipped rewards by rescaling", _UNCLIPPED | {"scale": "rescale"}),
    "dqn-popart": Preset("unclipped rewards by PopArt", _UNCLIPPED | {"scale": "popart"}),
    "dqn-spectral": Preset("unclipped rewards by Spectral DQN", _UNCLIPPED | {"scale": "spectral"}),
    "pong-balanced": Preset("Pong with win/lose-balanced replay, as first published", _BALANCED),
    "catch-squash": Preset("Doubling Catch by rescaling", _CATCH | {"scale": "rescale"}),
    "catch-popart": Preset("Doubling Catch by PopArt", _CATCH | {"scale": "popart"}),
    "catch-spectral": Preset("Doubling Catch by Spectral DQN", _CATCH | {"scale": "spectral"}),
}
