"""Where a quantized model loses accuracy against the model that it was made from."""

from dataclasses import dataclass

import numpy as np

from ..data.c_arrays import ModelSource, open_model
from ..data.preparation import Preparation
from ..data.samples import Samples
from ..data.sources import Sources
from ..graph.caller import Progress
from .blame import blame
from .layers import Layer, Layers
from .noise import Comparison, LayerDiff
from .pairing import pair_inputs
from .samples import Feed, twin_windows


@dataclass(frozen=True)
class ModelDiff:
    """Two models compared. `worst` is where accuracy is lost, and None if they agree everywhere."""

    layers: list[LayerDiff]
    worst: LayerDiff | None
    reason: str
    unpaired: list[Layer]  # of the twin
    unpaired_reference: list[Layer]
    unscored_outputs: list[str]  # those with no partner, or with values that could not be compared
    samples: int
    notes: list[str]


def diff_models(
    reference: ModelSource,
    twin: ModelSource,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    backend: str = "auto",
    progress: Progress = None,
) -> ModelDiff:
    """Run two versions of a model on the same real inputs, which are read as `Samples` reads them."""
    preparation, notes = preparation or Preparation(), []
    a, b = (Layers(open_model(model), preparation.signature) for model in (reference, twin))
    if _is_quantized(a) and not _is_quantized(b):
        a, b = b, a
        notes.append("the second model is the float one, so it is the reference")
    order, samples = pair_inputs(a, b), Samples(a.original, inputs, preparation, backend)
    notes += samples.notes
    a_feed, b_feed = (Feed(side, preparation, backend, len(samples), notes) for side in (a, b))
    comparison = Comparison(a, b, backend, len(samples))
    for done, entry in enumerate(samples.entries(), 1):
        for a_arrays, b_arrays in twin_windows(a_feed, b_feed, order, entry):
            comparison.add(a_arrays, b_arrays)
        comparison.reset()
        if progress:
            progress(done, len(samples))

    layers, sums = comparison.layers(), comparison.sums
    found = {layer.partner.tensor for layer in layers}
    shown = {x.index for x in layers if x.index != b.layers[x.tensor].index}  # by way of a reshape
    scored = [layer for layer in layers if not layer.unscored]
    in_twin, in_reference = {x.tensor for x in scored}, {x.partner.tensor for x in scored}
    unscored = _outputs_except(b, in_twin) or _outputs_except(a, in_reference)
    if unscored:
        notes.append(f"warning: the outputs {unscored} have no partner, or hold NaN or infinity")
    return ModelDiff(
        layers,
        *blame(a, b, layers),
        unpaired=[b.layers[y] for y in b.numeric if y not in sums and b.layers[y].index not in shown],
        unpaired_reference=[a.layers[x] for x in a.numeric if x not in found],
        unscored_outputs=unscored,
        samples=len(samples),
        notes=notes,
    )


def _outputs_except(side: Layers, tensors: set[int]) -> list[str]:
    return [side.layers[x].name for x in side.graph.outputs if x in side.numeric and x not in tensors]


def _is_quantized(side: Layers) -> bool:
    return any(port.quantization or port.dtype == np.float16 for port in side.ports)
