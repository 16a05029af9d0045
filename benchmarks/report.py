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
        theirs, ratio = f"{_figure(row.theirs)} {row.unit}", f"{_figure(row.ratio)}x" if row.ours else ""
        lines.append((*first, row.peer, theirs, ratio, _spread(row), _verdict(row)))
        previous = row.work
    return "\n".join(f"| {' | '.join(cells if targets else cells[:-1])} |" for cells in lines)


# For the chart: the start of a row's work, the start of its peer, and a title that needs no table.
CHARTED = {
    "Against torchtext": [
        ("Lines in order", "torchtext", "Reading lines"),
        ("AG_NEWS rows in order", "torchtext", "Reading CSV rows"),
        ("An epoch under DataLoader", "torchtext", "A shuffled epoch on 2 workers"),
    ],
    "Against Hugging Face datasets": [
        ("Tokenise and save with `fast`", "Hugging Face", "Tokenising, with the extra fast"),
        ("A record of shuffled, padded", "Hugging Face", "Padded batches"),
        ("gzip in order", "Hugging Face", "Streaming gzip"),
        ("Parquet in order", "Hugging Face", "Streaming Parquet"),
        ("Random lines, 256", "Hugging Face", "Random lines, 256 at a time"),
        ("Lines in order, saved", "Hugging Face", "Saved lines, against its converted copy"),
        ("The same with plain tokenizers", "Hugging Face", "Tokenising, without that extra"),
        ("Lines in order", "Hugging Face `iter", "Raw lines, against its converted copy"),
    ],
    "Against others": [
        ("Near duplicates, a", "datasketch", "Near duplicates, against datasketch"),
        ("Compressed shards, shuffled", "litdata", "Shuffled text, against litdata"),
        ("A row of shuffled 8", "litdata", "Packed batches, against litdata"),
        ("One random line", "ArrayRecord", "One random line, against ArrayRecord"),
    ],
}


def chart(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 7), layout="constrained")
    figure.suptitle("How many times as fast corpuspipes is, on 2 cores", fontweight="bold", fontsize=14)
    panels = figure.subplots(len(CHARTED), sharex=True, height_ratios=list(map(len, CHARTED.values())))
    for axes, (heading, chosen) in zip(panels, CHARTED.items(), strict=True):
        found = {
            title: row.ratio
            for work, peer, title in reversed(chosen)
            for row in reversed(rows)
            if row.work.startswith(work) and row.peer.startswith(peer)
        }
        colours = ["#2b6cb0" if ratio >= 1 else "#c05621" for ratio in found.values()]
        bars = axes.barh(list(found), [ratio - 1 for ratio in found.values()], left=1, color=colours)
        words = [f"{r:.1f}x as fast" if r >= 1 else f"{1 / r:.1f}x as slow" for r in found.values()]
        axes.bar_label(bars, words, padding=4)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlim=(0.05, 400))
        axes.set_title(heading, loc="left", fontweight="bold", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
    panels[-1].set_xticks([0.1, 1, 10, 100], ["10x as slow", "equal", "10x as fast", "100x as fast"])
    figure.savefig(path, dpi=100)
