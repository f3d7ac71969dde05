"""What the workloads report, and how it is written out."""

from dataclasses import dataclass, field
from pathlib import Path

COLUMNS = ("dogpile.cache", "cashews", "redis-py Lock", "plain RQ", "Resolvent")


@dataclass
class Row:
    """`cells` are by peer. `numbers`, where given, are charted; in all of them less is better."""

    title: str
    cells: dict[str, str]
    target: str = ""
    met: bool | None = None
    numbers: dict[str, float] = field(default_factory=dict)


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.1f}" if number >= 10 else f"{number:.2f}"


def numeric(title: str, numbers: dict[str, float], target: str = "", met: bool | None = None) -> Row:
    return Row(title, {name: figure(number) for name, number in numbers.items()}, target, met, numbers)


def table(rows: list[Row]) -> str:
    lines = [["workload", *COLUMNS, "target"], ["---"] * (len(COLUMNS) + 2)]
    for row in rows:
        variants = [
            cell if name == "Resolvent" else f"{name.removeprefix('Resolvent, ')}: {cell}"
            for name, cell in row.cells.items()
            if name.startswith("Resolvent")
        ]
        floors = "".join(f" ({name}: {cell})" for name, cell in row.cells.items() if name.startswith("bare"))
        verdict = {None: "", True: ": met", False: ": **not met**"}[row.met]
        rivals = [row.cells.get(name, "") for name in COLUMNS[:-1]]
        lines.append([row.title + floors, *rivals, "; ".join(variants), row.target + verdict])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def chart(rows: list[Row], path: Path) -> None:
    from matplotlib import rcParams
    from matplotlib.figure import Figure

    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bench", "font.size": 9})
    charted = [row for row in rows if len(row.numbers) > 2]
    if not charted:
        return
    canvas = Figure(figsize=(10, 2.1 * ((len(charted) + 1) // 2) + 0.3), layout="constrained")
    canvas.suptitle("Less is better; logarithmic scales")
    for index, row in enumerate(charted, 1):
        axes = canvas.add_subplot((len(charted) + 1) // 2, 2, index)
        names = sorted(row.numbers, key=row.numbers.__getitem__, reverse=True)
        values = [row.numbers[name] for name in names]
        colours = [
            "#1f6feb" if name.startswith("Resolvent") else "#d0d7de" if "bare" in name else "#8c959f" for name in names
        ]
        axes.bar_label(
            axes.barh(names, values, color=colours, log=True), [figure(value) for value in values], padding=3
        )
        axes.set_xlim(min(values) / 3, max(values) * 3)
        axes.set_title(row.title, loc="left", fontsize=9)
        axes.get_xaxis().set_visible(False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    canvas.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
