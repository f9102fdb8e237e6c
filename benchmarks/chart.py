"""Draw the ratios that ``compare.py --json`` saved.

python chart.py RESULTS.json PICTURE
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure


def main(results, picture):
    rows = json.loads(Path(results).read_text())["rows"]
    groups = list(dict.fromkeys(row["group"] for row in rows.values()))
    colours = [f"C{groups.index(row['group'])}" for row in rows.values()]
    figure = Figure(figsize=(9, 0.26 * len(rows) + 1), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for panel, key, title in zip(panels, ("run", "first"), ("Run", "First call"), strict=True):
        ratios = [row[key] for row in rows.values()]
        bars = panel.barh(list(rows), [ratio - 1 for ratio in ratios], left=1, color=colours)
        panel.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=3, fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", xlim=(min(*ratios, 1) / 1.6, max(ratios) * 1.8), title=title)
        panel.set_xlabel("times as fast as JAX")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.tick_params(axis="x", which="minor", labelbottom=False)
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
