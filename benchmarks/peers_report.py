"""The table and the chart of what `peers.py` measured."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Results = list[dict[str, Any]]

MET, MISSED = "#2a7ab0", "#e08a2c"
START_SECONDS = 5


def target(result: dict[str, Any], ratio: dict[str, Any]) -> float:
    """The ratio to reach. A start's target is a time, whatever the other side takes."""
    if result["is_start"]:
        return 1 / result["speeds"][ratio["side"]] / START_SECONDS
    return ratio["target"]


def is_met(result: dict[str, Any], ratio: dict[str, Any]) -> bool:
    return ratio["quartiles"][1] >= target(result, ratio)


def table(results: Results) -> list[str]:
    lines = ["| Work | Ours | Against | Theirs | Ratio | Target |", "|---" * 6 + "|"]
    for result in results:
        for ratio in result["ratios"]:
            low, median, high = ratio["quartiles"]
            ours, theirs = (
                f"{1 / speed:.1f} s" if result["is_start"] else f"{float(f'{speed:.3g}'):,.0f}"
                for speed in (result["speeds"]["ours"], result["speeds"][ratio["side"]])
            )
            wanted = f"{START_SECONDS} s" if result["is_start"] else f"{ratio['target']:.2g}"
            verdict = wanted if is_met(result, ratio) else f"{wanted}, missed"
            spread = f"**{median:.2f}** ({low:.2f} to {high:.2f})"
            cells = result["title"], ours, ratio["against"], theirs, spread
            lines.append(f"| {' | '.join(cells)} | {verdict} |")
    return lines


def chart(results: Results, path: Path) -> None:
    bars = [(result, ratio) for result in results for ratio in result["ratios"]]
    figure = Figure(figsize=(9, 1.2 + 0.28 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for row, (result, ratio) in enumerate(bars):
        low, median, high = ratio["quartiles"]
        color = MET if is_met(result, ratio) else MISSED
        axes.barh(row, median - 1, left=1, color=color, height=0.6)
        axes.plot([low, high], [row, row], color="black", linewidth=1)
        axes.plot(target(result, ratio), row, "k|", markersize=13, markeredgewidth=2)
    labels = [f"{x['title']} / {ratio['against']}".replace("`", "") for x, ratio in bars]
    axes.set_yticks(range(len(bars)), labels, fontsize=8)
    axes.set_xscale("log")
    ticks = [0.25, 0.5, 1, 2, 4, 8]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.set_xlabel(
        "Our speed over theirs, with quartiles. A tick is the target; orange misses it."
    )
    figure.savefig(path, dpi=100)
