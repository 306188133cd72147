"""How an agent explores, forms its targets and updates its weights."""

from dataclasses import dataclass
from typing import Literal

from jaxrl.envs.config import EnvConfig
from jaxrl.errors import JaxrlError
from jaxrl.networks.config import NetworkConfig
from jaxrl.replay.config import ReplayConfig
from jaxrl.settings import Name, Section, setting


@dataclass(frozen=True)
class OptimizerConfig(Section):
    """The optimiser."""

    optimizer: Literal["adam", "rmsprop"] = setting("adam", "the update rule")
    learning_rate: float = setting(1e-4, "at the start", above=0)
    final_learning_rate: float | None = setting(
        None, "reached linearly after --learning-rate-steps; none keeps the rate", least=0
    )
    learning_rate_steps: int = setting(1_000_000, "length of that schedule", least=1)
    optimizer_eps: float = setting(1e-8, "ε of Adam or RMSprop", above=0)
    rmsprop_decay: float = setting(0.99, "RMSprop: decay of the mean square", least=0, below=1)
    rmsprop_eps_inside: bool = setting(False, "RMSprop: sqrt(ν + ε), not sqrt(ν) + ε")
    clip_grad_value: float | None = setting(None, "clamp each gradient to ± this", above=0)
    clip_grad_norm: float | None = setting(None, "limit the gradient's global norm", above=0)


@dataclass(frozen=True)
class ExplorationConfig(Section):
    """ε-greedy exploration."""

    epsilon_schedule: Literal["decay", "ladder", "sine"] = setting(
        "decay", "ε falls, differs by environment, or swings with the games played"
    )
    epsilon_start: float = setting(1.0, "chance of a random action at first", least=0, most=1)
    epsilon_final: float = setting(0.01, "and in the end", least=0, most=1)
    epsilon_steps: int = setting(1_000_000, "steps over which ε falls linearly", least=1)
    epsilon_decay: float | None = setting(
        None, "instead, multiply ε by this after each game past --warmup-games", above=0, most=1
    )
    ladder_exponent: float = setting(
        7.0, "ladder: environment j of K has ε = start^(1 + this · j / (K − 1))", least=0
    )
    sine_games: float = setting(10.0, "sine: s in |start · exp(−g / f) sin(g / s)|", above=0)
    sine_fade: float = setting(400.0, "sine: f, where g counts games", above=0)


@dataclass(frozen=True)
class ScaleConfig(Section):
    """The value scale: how rewards of any size become targets that a network can learn."""

    scale: Name = setting(Name("clip"), "clip, none, rescale, popart, spectral, or one of your own")
    reward_min: float | None = setting(None, "lower limit on a reward, under any scale")
    reward_max: float | None = setting(None, "upper limit on a reward, under any scale")
    rescale_eps: float = setting(1e-3, "rescale: ε of h", least=0)
    normalize_error: bool = setting(
        True, "rescale, popart: divide the gradient by the running mean of |δ| / 0.32"
    )
    stats_step: float = setting(3e-4, "popart, spectral: step of the statistics", above=0, most=1)
    frequencies: int = setting(21, "spectral: components of a reward", least=1, most=64)
    spectral_base: float = setting(2.0, "spectral: ratio between frequencies", least=1)
    split_signs: bool = setting(False, "spectral: separate frequencies for negative rewards")
    monte_carlo_max: float = setting(
        0.0, "spectral: λ_max, the most weight on a frequency's full return", least=0, most=1
    )
    monte_carlo_sigma: float = setting(
        0.1, "spectral: σ_cut, below which that weight rises", above=0
    )
    monte_carlo_width: float = setting(0.1, "spectral: d in (σ_cut − σ) / d", above=0)

    def check(self) -> None:
        low, high = self.reward_min, self.reward_max
        if low is not None and high is not None and low >= high:
            raise JaxrlError(f"--reward-min {low:g} must be below --reward-max {high:g}")
        if (low or 0) > 0 or (high or 0) < 0:
            raise JaxrlError("--reward-min and --reward-max must leave a reward of 0 as it is")
        if self.scale != "spectral" and (self.split_signs or self.monte_carlo_max):
            raise JaxrlError("--split-signs and --monte-carlo-max need --scale spectral")
        if self.spectral_base > 1e30 ** (1 / self.frequencies):
            raise JaxrlError("--spectral-base to the power of --frequencies must be under 1e30")


@dataclass(frozen=True)
class TdConfig(Section):
    """The Q-learning target and its loss."""

    discount: float = setting(0.99, "γ", least=0, most=1)
    won_discount: float | None = setting(
        None, "balanced replay: γ in won rallies; none is --discount", least=0, most=1
    )
    n_step: int = setting(1, "rewards summed before the bootstrap", least=1, most=1000)
    double: bool = setting(False, "the online network chooses the bootstrap's action")
    bootstrap_limit: float | None = setting(None, "clamp the bootstrap value to ± this", above=0)
    loss: Literal["squared", "huber"] = setting("squared", "½δ², or that with a slope of at most 1")
    loss_weight: float = setting(1.0, "multiplies the batch's mean loss", above=0)


@dataclass(frozen=True)
class UpdateConfig(Section):
    """When the learner updates and copies its target."""

    warmup: int = setting(80_000, "steps played before learning starts", least=0)
    warmup_games: int = setting(0, "games played before learning starts", least=0)
    period_unit: Literal["steps", "games"] = setting("steps", "unit of the two periods below")
    update_period: int = setting(4, "period of learning, counted over all environments", least=1)
    target_period: int = setting(1000, "period of the copy to the target network", least=1)
    updates: int = setting(1, "updates per --update-period", least=1, most=10**6)
    max_repeats: int = setting(
        1, "most updates on one batch, while its loss is above a threshold", least=1, most=1000
    )
    repeat_loss_start: float = setting(1.0, "that threshold at first", least=0)
    repeat_loss_final: float = setting(0.3, "and in the end", least=0)
    repeat_loss_decay: float = setting(
        0.989, "multiplies it after each game past --warmup-games", above=0, most=1
    )


@dataclass(frozen=True)
class PolicyConfig(Section):
    """The actor-critic."""

    rollout: int = setting(5, "steps of each environment between updates", least=1, most=10**5)
    advantage: Literal["gae", "n-step"] = setting("gae", "n-step takes its n from --n-step")
    gae_lambda: float = setting(0.95, "λ", least=0, most=1)
    normalize_advantages: bool = setting(False, "to mean 0 and deviation 1 in each minibatch")
    entropy_weight: float = setting(0.01, "bonus for the policy's entropy", least=0)
    value_weight: float = setting(0.25, "weight of the mean squared value error", least=0)
    clip_ratio: float | None = setting(None, "PPO's ε; none is the policy gradient", above=0)
    epochs: int = setting(1, "passes over each rollout", least=1, most=1000)
    minibatches: int = setting(1, "updates in each pass", least=1)


@dataclass(frozen=True)
class DriverConfig(Section):
    """The agent, and what runs it."""

    agent: Literal["dqn", "r2d2", "actor-critic"] = setting("dqn", "the algorithm")
    workers: int = setting(
        0, "actor threads, which share out --num-envs; 0 is synchronous", least=0, most=256
    )
    queue_steps: int = setting(8, "most steps by which a worker leads", least=1, most=10**4)
    actor_period: int = setting(
        0, "steps between copies of the weights to the actor; 0 is every update", least=0
    )
    device: Literal["auto", "cpu", "gpu", "tpu"] = setting(
        "auto", "auto is an accelerator if JAX sees one"
    )
    devices: int = setting(
        1, "devices, over all hosts, that share the games, replay and batch", least=1, most=4096
    )

    @property
    def lagged(self) -> bool:
        """Whether the actor's weights may be older than the learner's."""
        return bool(self.workers or self.actor_period)

    def check(self) -> None:
        if self.workers and self.devices > 1:
            raise JaxrlError("--workers runs on one device: use --workers 0 or --devices 1")


@dataclass(frozen=True)
class AgentConfig:
    """Every section that an agent is built from. No two settings share a name."""

    driver: DriverConfig
    env: EnvConfig
    network: NetworkConfig
    memory: ReplayConfig
    schedule: UpdateConfig
    exploration: ExplorationConfig
    td: TdConfig
    policy: PolicyConfig
    values: ScaleConfig
    optimization: OptimizerConfig

    def __post_init__(self) -> None:
        driver = self.driver
        _check_divides(driver.workers or 1, "--workers", self.env.num_envs, "--num-envs")
        _check_divides(driver.devices, "--devices", self.env.num_envs, "--num-envs")
        if driver.agent == "actor-critic":
            self._check_actor_critic()
        else:
            self._check_q_learning()

    def _check_actor_critic(self) -> None:
        policy, network = self.policy, self.network
        if self.values.scale not in ("clip", "none", "popart"):
            raise JaxrlError("actor-critic takes --scale clip, none or popart")
        if network.dueling or network.noisy:
            raise JaxrlError("--dueling and --noisy are for Q-networks, not for actor-critic")
        if policy.clip_ratio is None and policy.epochs > 1:
            raise JaxrlError("--epochs above 1 needs --clip-ratio: later passes are off-policy")
        items, name = self.env.num_envs, "--num-envs"
        if not network.lstm:  # an LSTM's minibatches hold whole environments
            items, name = items * policy.rollout, "--num-envs x --rollout"
        parts = "--minibatches" + " x --devices" * (self.driver.devices > 1)
        _check_divides(policy.minibatches * self.driver.devices, parts, items, name)

    def _check_q_learning(self) -> None:
        replay, recurrent = self.memory.replay, self.driver.agent == "r2d2"
        _check_divides(self.driver.devices, "--devices", self.memory.batch_size, "--batch-size")
        if recurrent != bool(self.network.lstm):
            raise JaxrlError("Q-learning with an --lstm is --agent r2d2, and without one dqn")
        if recurrent and replay == "balanced":
            raise JaxrlError("r2d2's sequences span rallies, so it cannot use --replay balanced")
        if replay == "balanced" and not self.env.point_ends_return:
            raise JaxrlError("--replay balanced labels rallies, so it needs --point-ends-return")
        if replay != "balanced" and self.td.won_discount is not None:
            raise JaxrlError("--won-discount needs --replay balanced, which knows the outcomes")
        if replay == "prioritized" and self.schedule.max_repeats > 1:
            raise JaxrlError(
                "--max-repeats cannot be used with --replay prioritized: "
                "an update changes the priorities that its batch was drawn with"
            )
        if self.values.scale == "spectral" and self.td.bootstrap_limit is not None:
            raise JaxrlError(
                "--bootstrap-limit cannot be used with --scale spectral, "
                "which has a limit of its own on each frequency"
            )


def _check_divides(parts: int, parts_name: str, whole: int, whole_name: str) -> None:
    if whole % parts:
        raise JaxrlError(f"{whole_name} ({whole}) must be a multiple of {parts_name} ({parts})")
