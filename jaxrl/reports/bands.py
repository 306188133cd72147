"""Learning curves over seeds, with bands."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from jaxrl.reports import dopamine
from jaxrl.reports.comparison import Scored, by_game, by_variant, dopamines, estimate
from jaxrl.reports.statistics import Statistic, interquartile_mean, mean_of_games, median_of_games

_POINTS = 50
_AGGREGATES = {
    "Human-normalised median": median_of_games,
    "Human-normalised IQM": interquartile_mean,
}
_COLORS, _DASHES = 10, ("-", "--", ":", "-.")

Styles = dict[str, tuple[str, str]]


def draw_bands(runs: Sequence[Scored]) -> Figure:
    """A panel for each aggregate and each game, and in each a line and a band per variant."""
    published = [run for run in runs if run.rom]
    panels = [(title, f, published, True) for title, f in _AGGREGATES.items() if published]
    panels += [(game, mean_of_games, seeds, False) for game, seeds in by_game(runs).items()]
    styles = {
        variant: (f"C{i % _COLORS}", _DASHES[i // _COLORS % len(_DASHES)])
        for i, variant in enumerate(by_variant(runs))
    }
    columns = math.ceil(math.sqrt(len(panels)))
    rows = math.ceil(len(panels) / columns)
    width = max(3.6 * columns, 8)
    # About eleven characters of a label fit in an inch.
    across = max(1, int(11 * width) // (max(*map(len, styles), 18) + 10))
    height = 2.8 * rows + 0.6 + 0.25 * math.ceil(len(styles) / across)
    figure = Figure(figsize=(width, height), layout="constrained")
    published_lines: list = []
    for index, (title, statistic, chosen, normalized) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(title, parse_math=False)
        _draw_panel(axes, statistic, chosen, normalized, styles)
        steps = dopamine.steps_until(max(run.steps for run in chosen))
        if curves := dopamines(statistic, chosen, normalized, steps):
            published_lines = dopamine.draw(axes, steps, curves)
    credit = f"\nGrey lines are {dopamine.CREDIT}" * bool(published_lines)
    figure.supxlabel(
        f"steps (bands are 95% bootstrap intervals over seeds){credit}", fontsize="medium"
    )
    entries = [
        (name, Line2D([], [], color=color, ls=dash)) for name, (color, dash) in styles.items()
    ]
    labels, lines = zip(*entries, *published_lines, strict=True)
    legend = figure.legend(lines, ["-"] * len(lines), loc="outside upper center", ncols=across)
    # Set afterwards, so that a name with a $ or a leading _ is shown as it is.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    return figure


def _draw_panel(
    axes: Axes, statistic: Statistic, runs: Sequence[Scored], normalized: bool, styles: Styles
) -> None:
    for variant, own in by_variant(runs).items():
        # A run's length is rounded up, so its last game may end a little after `steps`.
        end = max(max(run.steps, run.curve[-1, 0]) for run in own)
        steps = np.linspace(0, end, _POINTS + 1)
        value, low, high = np.transpose([estimate(statistic, own, normalized, s) for s in steps])
        color, dash = styles[variant]
        axes.plot(steps, value, color=color, ls=dash, marker="o", ms=3, markevery=[-1])
        axes.fill_between(steps, low, high, color=color, alpha=0.2, lw=0)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if normalized:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
