"""Every command and Python call, on small and large inputs, beside another checkout and its peers.

    python -m benchmarks doors CHECKOUT
    python -m benchmarks doors CHECKOUT --only start evaluate --scratch DIR

Each case is run once untimed, which makes its inputs and fills the cache of compiled programs.
With --scratch those are kept for the next command. A case's rows are stored as soon as they are
measured, in place of its earlier ones. The cores must be otherwise idle.
"""

import json
import os
import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.common import checkout, machine, note, parser, table, write_result
from benchmarks.speed.door_cases import CASES, PEERS
from benchmarks.speed.door_side import Case, Rows, Side

_HERE = Path(__file__).parents[2]


def measure(sides: Mapping[str, tuple[Case, Side]], repeats: int) -> dict[str, dict[str, float]]:
    """Each row's median on each side. The order of the turns is reversed with every round."""
    trials: dict[str, dict[str, list[float]]] = {}
    for repeat in range(repeats):
        for name, (case, side) in list(sides.items())[:: -1 if repeat % 2 else 1]:
            rows: Rows = case(side)
            note(f"  {name}: {rows}")
            for row, value in rows.items():
                trials.setdefault(row, {}).setdefault(name, []).append(value)
    return {
        row: {name: float(f"{statistics.median(values):.3g}") for name, values in by_side.items()}
        for row, by_side in trials.items()
    }


def summary(result: Mapping[str, Mapping]) -> str:
    """The table of all stored cases."""
    lines = []
    for row, values in (item for name in CASES for item in result.get(name, {}).items()):
        ours, theirs = values.get("this"), values.get("release")
        ratio = round(ours / theirs, 2) if ours is not None and theirs else None
        peers = [f"{name} {values[name]:,}" for name in values if name not in ("this", "release")]
        lines.append([row, ours, theirs, ratio, "; ".join(peers) or None])
    return table(["", "This", "The release", "Ratio", "Peer"], lines)


def main() -> None:
    """The command line."""
    flags = parser(__doc__)
    flags.add_argument("checkout", type=checkout, help="the folder of the release")
    flags.add_argument("--only", nargs="*", choices=CASES, default=list(CASES), help="the cases")
    flags.add_argument("--repeats", type=int, default=3, help="of each case; 0 only prepares it")
    flags.add_argument("--scratch", type=Path, help="keep the inputs and compiled programs here")
    options = flags.parse_args()

    path = options.results / "doors.json"
    result = json.loads(path.read_text()) if path.exists() else {}
    if result.pop("machine", None) != machine():  # rows of two machines make no table
        result = {}
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (options.scratch or Path(temporary)).resolve()
        os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
        this = Side(_HERE, scratch / "this")
        release = Side(options.checkout, scratch / "release")
        for name in options.only:
            note(f"{name}:")
            for side in (this, release):
                if not (prepared := side.scratch / f"{name}.prepared").exists():
                    note(f"  untimed: {CASES[name](side)}")
                    prepared.touch()
            sides = {"this": (CASES[name], this), "release": (CASES[name], release)}
            sides |= {title: (case, this) for title, case in PEERS.get(name, {}).items()}
            if rows := measure(sides, options.repeats):
                result[name] = rows
                write_result(path, result)
    print(json.dumps(result, indent=1) if options.json else summary(result))


if __name__ == "__main__":
    main()
