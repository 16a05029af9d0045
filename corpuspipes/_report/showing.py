"""A report as text, and as HTML."""

from collections.abc import Iterator
from html import escape
from typing import Any

from corpuspipes._errors import printable

Table = list[list[str]]  # With its heading. The first column holds text, and the others figures.

_FILES_SHOWN = 20
_WIDEST_BAR = 30


class Report(dict[str, Any]):
    """A dict that shows as tables."""

    def __repr__(self) -> str:
        return "\n\n".join([self._title(), *map(_as_text, self._tables())])

    def _repr_html_(self) -> str:
        # Those classes keep a notebook from reading a dollar sign as mathematics.
        tables = "".join(map(_as_html, self._tables()))
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{self._title()}</p>{tables}</div>'

    def _title(self) -> str:
        return f"{self['records']:,} records, {self[self['unit']]:,} {self['unit']}"

    def _tables(self) -> Iterator[Table]:
        unit, files = self["unit"], sorted(self["files"], key=lambda file: -file["share"])
        stages = ([printable(row["stage"]), _figure(row["took"]), _figure(row["gave"])] for row in self["stages"])
        yield [["Stage", "Took in", "Gave"], *stages]
        if self["records"]:
            yield [["Quantile", *self["quantiles"]], [unit.capitalize(), *map(_figure, self["quantiles"].values())]]
            most = max(row["records"] for row in self["histogram"])
            yield [[unit.capitalize(), "Records", ""]] + [
                [
                    f"{row['from']:,} to {row['to']:,}",
                    _figure(row["records"]),
                    ("#" * -(-row["records"] * _WIDEST_BAR // most)).ljust(_WIDEST_BAR),
                ]
                for row in self["histogram"]
            ]
        if rest := files[_FILES_SHOWN + 1 :] and files[_FILES_SHOWN:]:
            sums = {key: sum(file[key] for file in rest) for key in ("records", unit, "share")}
            files[_FILES_SHOWN:] = [{"file": f"({len(rest):,} other files)", **sums}]
        if files:
            rows = ([printable(f["file"]), _figure(f["records"]), _figure(f[unit]), f"{f['share']:.1%}"] for f in files)
            yield [["File", "Records", unit.capitalize(), "Share"], *rows]


def _figure(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _as_text(table: Table) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for name, *cells in table)


def _as_html(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        sides = ["left" if not place or cell.startswith("#") else "right" for place, cell in enumerate(cells)]
        pairs = zip(sides, map(escape, cells), strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align: {side}">{cell}</{tag}>' for side, cell in pairs) + "</tr>"

    return f"<table>{row(table[0], 'th')}{''.join(row(cells, 'td') for cells in table[1:])}</table>"
