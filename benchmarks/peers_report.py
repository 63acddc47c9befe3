"""Formats the results of `peers.py` as a Markdown table and a bar chart."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Results = list[dict[str, Any]]

FASTER, SLOWER = "#2a7ab0", "#e08a2c"


def table(results: Results) -> list[str]:
    lines = ["| Workload | mjxroll | Baseline | Baseline's result | Ratio |", "|---" * 5 + "|"]
    for result in results:
        for ratio in result["ratios"]:
            low, median, high = ratio["quartiles"]
            ours, theirs = (
                f"{1 / speed:.1f} s" if result["is_start"] else f"{float(f'{speed:.3g}'):,.0f}"
                for speed in (result["speeds"]["ours"], result["speeds"][ratio["side"]])
            )
            quartiles = f"**{median:.2f}** ({low:.2f} to {high:.2f})"
            cells = result["title"], ours, ratio["against"], theirs, quartiles
            lines.append(f"| {' | '.join(cells)} |")
    return lines


def chart(results: Results, path: Path) -> None:
    bars = [(result, ratio) for result in results for ratio in result["ratios"]]
    figure = Figure(figsize=(9, 1.2 + 0.28 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for row, (_, ratio) in enumerate(bars):
        low, median, high = ratio["quartiles"]
        color = FASTER if median >= 1 else SLOWER
        axes.barh(row, median - 1, left=1, color=color, height=0.6)
        axes.plot([low, high], [row, row], color="black", linewidth=1)
    labels = [f"{x['title']} / {ratio['against']}".replace("`", "") for x, ratio in bars]
    axes.set_yticks(range(len(bars)), labels, fontsize=8)
    axes.set_xscale("log")
    ticks = [0.125, 0.25, 0.5, 1, 2, 4, 8]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.set_xlabel("mjxroll's speed divided by the baseline's (median and quartiles)")
    figure.savefig(path, dpi=100)
