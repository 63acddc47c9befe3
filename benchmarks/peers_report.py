"""The table and the chart of what `peers.py` measured."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Results = list[dict[str, Any]]

MET, MISSED, NO_TARGET = "#2a7ab0", "#e08a2c", "#8a9199"


def is_met(ratio: dict[str, Any]) -> bool | None:
    return None if ratio["target"] is None else ratio["quartiles"][1] >= ratio["target"]


def table(results: Results) -> list[str]:
    lines = ["| Work | Ours | Against | Theirs | Ratio | Target |", "|---" * 6 + "|"]
    for result in results:
        for ratio in result["ratios"]:
            low, median, high = ratio["quartiles"]
            ours, theirs = (
                f"{1 / speed:.1f} s" if result["is_start"] else f"{float(f'{speed:.3g}'):,.0f}"
                for speed in (result["speeds"]["ours"], result["speeds"][ratio["side"]])
            )
            verdict = {None: "", True: "{:.2g}", False: "{:.2g}, missed"}[is_met(ratio)]
            spread = f"**{median:.2f}** ({low:.2f} to {high:.2f})"
            cells = result["title"], ours, ratio["against"], theirs, spread
            lines.append(f"| {' | '.join(cells)} | {verdict.format(ratio['target'])} |")
    return lines


def chart(results: Results, path: Path) -> None:
    bars = [(result["title"], ratio) for result in results for ratio in result["ratios"]]
    figure = Figure(figsize=(9, 1.2 + 0.28 * len(bars)), layout="constrained")
    axes = figure.subplots()
    for row, (_, ratio) in enumerate(bars):
        low, median, high = ratio["quartiles"]
        color = {None: NO_TARGET, True: MET, False: MISSED}[is_met(ratio)]
        axes.barh(row, median - 1, left=1, color=color, height=0.6)
        axes.plot([low, high], [row, row], color="black", linewidth=1)
        if ratio["target"] is not None:
            axes.plot(ratio["target"], row, "k|", markersize=13, markeredgewidth=2)
    labels = [f"{title} / {ratio['against']}".replace("`", "") for title, ratio in bars]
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
