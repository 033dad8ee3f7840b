"""`minirt memory`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ...analysis.data.c_arrays import ModelSource, open_model
from ...analysis.memory import MemoryReport, memory_report
from ...analysis.micro import check_micro
from ...schema import escape_controls
from .. import CheckFailed
from ..options import ByteCount, json_option, model_argument, plot_option
from ..plots import INK, ORANGE, PALE_BLUE, RED, figure
from ..printing import note, print_json, print_table, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_ROWS, MAX_TICKS, MAX_LABELS = 12, 70, 500


@click.command()
@model_argument
@click.option("--budget", type=ByteCount(), help="Exit with 1 unless it runs in this arena, as in 64k.")
@plot_option
@json_option
def command(model_path: Path, budget: int | None, plot: Path | None, as_json: bool) -> None:
    """Show where a model's RAM goes.

    It gives the arena that TFLite Micro needs, and the operator and tensors that make its peak.

    \b
      minirt memory model.tflite --budget 64k --plot arena.png
    """
    report = memory_report(model_path)
    if plot:
        _draw(report, plot, model_path.name)
    if as_json:
        print_json(report)
    else:
        _print(report)
    note(*report.notes)
    if budget is None:
        return
    if report.dynamic_tensors:
        raise CheckFailed("it has dynamic tensors, so it may outgrow any budget")
    require_micro(model_path)
    if (needed := report.micro_recommended_bytes) > budget:
        raise CheckFailed(f"it needs {needed:,} bytes, over the budget of {budget:,}; try minirt shrink")


def require_micro(source: ModelSource) -> None:
    """Fail a budget if TFLite Micro cannot run the model at all."""
    if not (report := check_micro(open_model(source))).runs:
        raise CheckFailed(f"{report.verdict}, so it meets no budget; see minirt inspect --micro")


def _print(report: MemoryReport) -> None:
    more = "+" if report.dynamic_tensors else ""
    recommended = f"{report.micro_recommended_bytes:,}{more}"
    rows = [
        ("Flash", f"{report.flash_bytes:,}", "the model file"),
        ("Arena", f"{report.arena_bytes:,}{more}", "the tensors, as minirt plans them"),
        ("Lower bound", f"{report.lower_bound_bytes:,}{more}", "the most that is alive at once"),
        ("TFLite Micro head", f"{report.micro_head_bytes:,}{more}", "tensors and reference kernels' scratch"),
        ("TFLite Micro tail", f"{report.micro_tail_bytes:,}", "an estimate; 32-bit targets need less"),
        ("Recommended arena", recommended, "both, CMSIS-NN's buffers, room to start"),
    ]
    print_table(["Memory", ">Bytes", "What it holds"], rows)

    peak = report.peak
    operator = f"operator {peak.operator}, {peak.name}"
    where = "before the first operator" if peak.operator is None else f"at {operator}"
    click.echo()
    print_table(
        [">Tensor", ">Bytes", "Type", "Shape", "Name"],
        [
            (x.index, "dynamic" if x.dynamic else f"{x.bytes:,}", x.type.lower(), [*x.shape], shorten(x.name))
            for x in peak.tensors[:MAX_ROWS]
        ],
        title=f"The peak is {where}" + (f", in subgraph {peak.subgraph}" if peak.subgraph else ""),
    )
    if rest := peak.tensors[MAX_ROWS:]:
        click.echo(f"and {len(rest)} smaller tensors, of {sum(each.bytes for each in rest):,} bytes in all")
    if dynamic := [*dict.fromkeys(report.dynamic_tensors)]:
        click.echo("\nThese tensors are dynamic. They count at their stored size, and may need more:")
        for name in dynamic[:MAX_ROWS]:
            click.echo(f"  {escape_controls(shorten(name))}")
        if dynamic[MAX_ROWS:]:
            click.echo(f"  and {len(dynamic) - MAX_ROWS} more, which --json lists")


def _draw(report: MemoryReport, path: Path, title: str) -> None:
    """Operators across, offsets up, and a box for each tensor."""
    steps, peak, head = len(report.steps), report.peak.step, report.micro_head_bytes
    unit, unit_name = (1024, "KiB") if report.arena_bytes >= 8192 else (1, "bytes")
    with figure(path, width=min(max(9, steps / 4), 24), height=6) as drawing:
        axes = drawing.subplots()
        axes.set(xlim=(-0.5, steps - 0.5), ylim=(0, 1.12 * max(report.arena_bytes, head, 1) / unit))
        _draw_tensors(axes, report, unit)
        label = f"the peak: {report.lower_bound_bytes:,} bytes alive"
        axes.axvspan(peak - 0.5, peak + 0.5, color=ORANGE, alpha=0.25, zorder=0, label=label)
        axes.axhline(report.arena_bytes / unit, color=INK, label=f"this plan: {report.arena_bytes:,}")
        axes.axhline(head / unit, color=RED, linestyle="--", label=f"TFLite Micro's head: {head:,}")
        ticks = range(0, steps, -(-steps // MAX_TICKS))
        axes.set_xticks(
            ticks, [escape_controls(shorten(report.steps[step])) for step in ticks], rotation=90, size=7
        )
        axes.set_ylabel(f"Offset in the arena ({unit_name})")
        axes.set_title(
            f"{escape_controls(title)}: a box is a tensor, with its index and size in {unit_name}", size=10
        )
        axes.legend(loc="upper right", ncols=3, fontsize=8, frameon=False)


def _draw_tensors(axes: "Axes", report: MemoryReport, unit: int) -> None:
    from matplotlib.collections import PolyCollection

    line = axes.get_ylim()[1] / 40  # the height of a line of text
    boxes, colors = [], []
    for rank, tensor in enumerate(sorted(report.tensors, key=lambda tensor: -tensor.bytes)):
        left, right = tensor.first - 0.5, tensor.last + 0.5
        low, size = tensor.offset / unit, tensor.bytes / unit
        boxes.append([(left, low), (right, low), (right, low + size), (left, low + size)])
        colors.append(ORANGE if left < report.peak.step < right else PALE_BLUE)
        label = f"#{tensor.index}"
        if size > 2 * line:
            label += "\ndynamic" if tensor.dynamic else f"\n{round(size, 1):g}"
        # The label of a thin box goes above it, at the operator that writes the tensor.
        x, y = ((left + right) / 2, low + size / 2) if size > line else (tensor.first, low + size + line / 2)
        if rank < MAX_LABELS:
            axes.text(x, y, label, size=6, ha="center", va="center")
    axes.add_collection(PolyCollection(boxes, facecolors=colors, edgecolors=INK, linewidths=0.5))
