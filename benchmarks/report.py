"""The table and the chart."""


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _spread(row):
    ratios = row.ratios()
    return f"{_figure(min(ratios))}x to {_figure(max(ratios))}x" if len(ratios) > 1 else ""


def _verdict(row):
    return "" if row.target is None else f"{_figure(row.target)}x, {'met' if row.ratio >= row.target else '**missed**'}"


def table(rows, targets=False):
    """The ratio is the median of the turns' ratios, and the spread is their lowest and highest."""
    lines = [
        ("Work", "corpuspipes", "Compared with", "Theirs", "Ratio", "Spread", "Target"),
        ("---", "--:", "---", "--:", "--:", "--:", "---"),
    ]
    previous = None
    for row in rows:
        first = (row.work, f"{_figure(row.ours)} {row.unit}") if row.work != previous else ("", "")
        theirs, ratio = f"{_figure(row.theirs)} {row.unit}", f"{_figure(row.ratio)}x"
        lines.append((*first, row.peer, theirs, ratio, _spread(row), _verdict(row)))
        previous = row.work
    return "\n".join(f"| {' | '.join(cells if targets else cells[:-1])} |" for cells in lines)


def chart(rows, path):
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.unit == "ns"][::-1]
    figure = Figure(figsize=(11, 1 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [f"{row.work}: {row.peer}".replace("`", "") for row in rows],
        [row.ratio - 1 for row in rows],
        left=1,
        color=["#2b6cb0" if row.ratio >= 1 else "#c05621" for row in rows],
    )
    axes.bar_label(bars, [f"{_figure(row.ratio)}x" for row in rows], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log")
    figure.supxlabel("Their time divided by ours (right of 1: corpuspipes is faster)")
    axes.set_xlim(min(1, *(row.ratio for row in rows)) / 3, max(row.ratio for row in rows) * 2)
    axes.margins(y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
