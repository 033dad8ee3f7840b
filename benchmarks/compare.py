"""Time models beside LiteRT's default interpreter: set the inputs, invoke, get the outputs.

Usage: python benchmarks/compare.py MODEL.tflite... [--threads 2] [--backend numpy --against micro]
"""

import argparse
import statistics
from pathlib import Path

import minirt
from harness import inference, micro_inference, race, sample_inputs
from minirt.analysis.graph.prepared import total_multiply_accumulates
from peak import peak_rates


def rival(name, model, inputs, threads):
    if name == "micro":
        return micro_inference(model, inputs)
    from ai_edge_litert.interpreter import Interpreter

    return inference(Interpreter(str(model), num_threads=threads), inputs)


def share_of_peak(model, inputs, seconds, rates):
    """The model's multiply-accumulates a second, over the peak for its weights' type."""
    loaded = minirt.load(model)
    graph = loaded.subgraphs[0]
    if [graph.tensors[index].shape for index in graph.inputs] != [value.shape for value in inputs]:
        return "resized"  # the work is counted from the file's shapes
    weights = [tensor for tensor in graph.tensors if loaded.buffers[tensor.buffer].data is not None]
    largest = max(weights, key=lambda tensor: len(loaded.buffers[tensor.buffer].data))
    return f"{total_multiply_accumulates(loaded) / seconds / rates[largest.dtype.kind == 'f']:.0%}"


def draw(ratios, against, path):
    import matplotlib.pyplot as plt

    names = sorted(ratios, key=ratios.get)
    figure, axes = plt.subplots(figsize=(8, 1 + 0.2 * len(names)), layout="constrained")
    bars = axes.barh(names, [ratios[name] - 1 for name in names], left=1, color="#3a7ca5")
    axes.bar_label(
        bars,
        [f"{ratios[name]:.1f}" for name in names],
        padding=3,
        fontsize=8,
        bbox={"color": "white", "pad": 0},
    )
    axes.axvline(
        statistics.geometric_mean(ratios.values()), color="#d1495b", zorder=0, label="geometric mean"
    )
    axes.set(xscale="log", xlabel=f"times as fast as {against}", ylim=(-1, len(names)))
    axes.set_xticks(ticks := [1, 2, 3, 5, 10, 20, 50], list(map(str, ticks)))
    axes.tick_params(labelsize=8)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--against", choices=["LiteRT", "micro"], default="LiteRT")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each model")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()

    ratios, rates = {}, [rate * options.threads for rate in peak_rates()]
    print(f"Peak: {rates[0] / 1e9:.0f} GMAC/s in int8, {rates[1] / 1e9:.0f} in float32\n")
    print(f"| Model | minirt, µs | {options.against}, µs | Ratio | Share of peak |\n|---|--:|--:|--:|--:|")
    for model in options.models:
        interpreter = minirt.Interpreter(model, num_threads=options.threads, backend=options.backend)
        inputs = sample_inputs(interpreter, model)
        try:
            other = rival(options.against, model, inputs, options.threads)
            other()
        except (ValueError, RuntimeError):
            print(f"| {model.stem} | | refused | | |")
            continue
        ours, theirs = race(inference(interpreter, inputs), other, seconds=options.seconds)
        ratios[model.stem], share = theirs / ours, share_of_peak(model, inputs, ours, rates)
        print(f"| {model.stem} | {ours * 1e6:,.1f} | {theirs * 1e6:,.1f} | {theirs / ours:.2f} | {share} |")
    mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
    lowest = min(ratios.values())
    print(f"\nOf {len(ratios)}: geometric mean {mean:.2f}, median {median:.2f}, lowest {lowest:.2f}")
    if options.chart:
        draw(ratios, options.against, options.chart)


if __name__ == "__main__":
    main()
