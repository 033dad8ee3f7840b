"""`minirt inspect`."""

from collections import Counter
from pathlib import Path

import click

from ...analysis.inspect import Inspection, OperatorSummary, TensorSummary, inspect_model
from ...analysis.micro import MicroReport
from ...analysis.micro.check import variable_lines
from ...schema import escape_controls
from .. import CheckFailed, options
from ..printing import operator_number, print_json, print_table, shorten


@click.command()
@options.model_argument
@click.option("--micro", is_flag=True, help="Say whether TFLite Micro will run it; exit with 1 if not.")
@click.option("--tensors", is_flag=True, help="List every tensor's index and name, as the edits take them.")
@options.json_option
def command(model_path: Path, micro: bool, tensors: bool, as_json: bool) -> None:
    """Show a model's inputs, outputs and operators.

    It runs nothing, so it works on models that minirt cannot run. --json adds every operator's
    options, and its tensors' names and quantization.

    \b
      minirt inspect model.tflite
      minirt inspect model.tflite --micro
    """
    result = inspect_model(model_path, micro=micro)
    if as_json:
        print_json(result)
    else:
        _show_ports(result)
        _show_operators(result)
        if tensors:
            _show_tensors(result)
        if result.micro:
            _show_micro(result.micro, result.fix_mends)
    if result.micro and not result.micro.runs:
        raise CheckFailed(result.micro.verdict)


def _show_ports(result: Inspection) -> None:
    sides = {"input": result.inputs, "output": result.outputs}
    print_table(
        ["", "name", "type", "shape", "quantization"],
        [
            (side, shorten(tensor.name), tensor.dtype, [*tensor.shape_signature], _quantization(tensor))
            for side, tensors in sides.items()
            for tensor in tensors
        ],
    )
    for each in result.signatures:
        inputs, outputs = (
            ", ".join(f"{name}: {x.dtype} {[*x.shape_signature]}" for name, x in side.items())
            for side in (each.inputs, each.outputs)
        )
        click.echo(escape_controls(f"signature {each.key}({inputs}) -> {outputs}"))


def _quantization(tensor: TensorSummary) -> str:
    if len(tensor.scales) > 1:
        return f"{len(tensor.scales)} scales, {min(tensor.scales):.4g} to {max(tensor.scales):.4g}"
    if not any(tensor.scales):
        return ""
    return f"scale {tensor.scales[0]:.6g}, zero point {next(iter(tensor.zero_points), 0)}"


def _show_operators(result: Inspection) -> None:
    shown = [each for each in result.operators if not each.unpacks_weights]
    click.echo()
    print_table([">#", "operator", "inputs", "outputs", "type", ">parameters", ">MACs"], map(_row, shown))
    counts = Counter(each.name for each in result.operators)
    click.echo("\n" + escape_controls(", ".join(f"{count} {name}" for name, count in counts.most_common())))
    if hidden := len(result.operators) - len(shown):
        click.echo(f"{hidden} of them only unpack weights, and are not in the table")
    click.secho(
        f"{len(result.operators):,} operators, {result.parameters:,} parameters in "
        f"{result.parameter_bytes:,} bytes, {result.multiply_accumulates:,} multiply-accumulates",
        bold=True,
    )
    if result.unknown_operators:
        click.echo(escape_controls(f"minirt has no kernel for {', '.join(result.unknown_operators)}"))


def _row(operator: OperatorSummary) -> list[str]:
    def shapes(tensors: list[TensorSummary]) -> str:
        return shorten(", ".join("x".join(map(str, tensor.shape)) or "scalar" for tensor in tensors), 40)

    activation = operator.options.get("fused_activation_function", "NONE")
    return [
        operator_number(operator.subgraph, operator.index),
        shorten(operator.name) + ("" if activation == "NONE" else f" {activation.lower()}"),
        shapes(operator.inputs),
        shapes(operator.outputs),
        ", ".join(dict.fromkeys(tensor.dtype for tensor in operator.outputs)),
        *(f"{count:,}" if count else "" for count in (operator.parameters, operator.multiply_accumulates)),
    ]


def _show_tensors(result: Inspection) -> None:
    """Names come last and in full, outside the table's layout, so that they can be copied."""
    writers = {(op.subgraph, x.index): f"operator {op.index}" for op in result.operators for x in op.outputs}
    for number, tensors in enumerate(result.tensors):
        click.secho(f"\nTensors of subgraph {number}" if number else "\nTensors", bold=True)
        for x in tensors:
            source = writers.get((number, x.index), "constant" if x.constant else "input or state")
            click.echo(
                escape_controls(f"{x.index:>5}  {source:<14}  {f'{x.dtype} {[*x.shape]}':<26}  {x.name}")
            )


def _show_micro(report: MicroReport, fix_mends: str | None) -> None:
    click.secho(f"\n{report.verdict}", bold=True)
    for kind, findings in (("problem", report.problems), ("warning", report.warnings)):
        for finding in findings:
            click.echo(escape_controls(f"  {kind}: {finding}"))
    if fix_mends:
        click.secho(f"`minirt fix` mends {fix_mends} of this.", bold=True)
    click.echo("\n".join([f"This is for {report.version}.", "", *report.resolver]))
    if report.resource_variables:
        click.echo("\n// The model keeps state in resource variables, which the interpreter must be given.")
        click.echo("\n".join(variable_lines(report.resource_variables)))
