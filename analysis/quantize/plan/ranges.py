"""The range of real values that each group of tensors must cover."""

import bisect
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...data.pixels import USUAL_RANGES, input_layout
from ...data.ports import Port
from ...graph.prepared import PreparedNode
from ..calibrate.extremes import Range
from ..graphs import Place, Runs, floats, run_operator
from .codings import STEPS, constant_range
from .equalization import Bounds, room_within
from .groups import Group
from .network import Network

PROBES = 1024  # the points at which a function is tried, and the places at which a range may be cut
SAMPLED_MARGIN = 0.15  # of its width, at each end of a range that was cut to suit some samples
# A result that is nearly always 0, as a centred tensor's mean is, would overflow its kernel's multiplier.
# So these have at least such a share of their inputs' range. A dead result was always 0 in calibration.
NARROWEST_REDUCTION, NARROWEST_SUM, NARROWEST_DEAD = 2.0**-8, 2.0**-12, 2.0**-4


class Ranges:
    """Each group's range, after its tensors' `stretches`. `own_type` gives the type of a tensor."""

    def __init__(self, network: Network, own_type: Callable[[Place], str]) -> None:
        self.network, self.own_type = network, own_type
        self.bounds = {place: self._channel_bounds(place) for place in network.channels.classes}
        # An int16 tensor has codes to spare, so there a gain would only cost precision in the weights.
        narrow = {place: ends for place, ends in self.bounds.items() if own_type(place) == "INT8"}
        rooms = {place: room_within(ends, network.limits(place)) for place, ends in self.bounds.items()}
        self.stretches = network.channels.stretches(narrow, rooms)
        self.trimmed: set[Place] = set()  # the tensors that are meant to saturate
        self.by_leader = {
            group[0]: _hull(self._needs(group)) for group in dict.fromkeys(network.groups.values())
        }
        for site, node in network.quantized.items():
            for index in floats(node.graph, node.writes):
                self._keep_in_proportion(node, Place(site.subgraph, index))

    def __getitem__(self, place: Place) -> Range:
        return self.by_leader[self.network.groups[place][0]]

    def _keep_in_proportion(self, node: PreparedNode, result: Place) -> None:
        """Widen a result's range if it is far narrower than those of the operator's inputs."""
        facts, reach = node.registration, _reach(self[result])
        is_sum = node.is_elementwise and len(node.reads) > 1 and facts.scales == "free"
        share = NARROWEST_REDUCTION if facts.role == "reduction" else NARROWEST_SUM * is_sum
        share = share if reach else NARROWEST_DEAD
        sources = [
            self[x] for index in node.reads if (x := Place(result.subgraph, index)) in self.network.groups
        ]
        sources += map(constant_range, self.network.constants_read(node)) if is_sum else []
        if reach < (least := share * _reach(_hull(sources))):
            self.by_leader[self.network.groups[result][0]] = _hull([self[result], Range(0, least)])

    def _channel_bounds(self, place: Place) -> Bounds:
        ends = self.network.calibration.extremes[place].fitted_channels(STEPS[self.own_type(place)])
        low, high = np.clip(ends, *self.network.limits(place))
        return low, high

    def _needs(self, group: Group) -> Iterator[Range]:
        network = self.network
        for place in group:
            if place in self.stretches:
                gain, offset = self.stretches[place]
                low, high = (gain * end + offset for end in self.bounds[place])
                yield Range(low.min(), high.max())
            elif seen := network.calibration.extremes.get(place):
                fitted = Range(*np.clip(seen.fitted(STEPS[self.own_type(place)]), *network.limits(place)))
                if place in network.ports:  # users see their values clipped as a fault, whatever it saves
                    yield from (self._pixel_range(place, seen.seen()) or fitted, seen.seen())
                else:
                    yield (needed := self._trim(place, fitted))
                    if needed != fitted or any(seen.masked):
                        self.trimmed.add(place)
            elif (values := network.model.constant(place.tensor(network.model))) is not None:
                yield constant_range(values)
            if (node := network.writers.get(place)) and node.registration.scales == "kept":
                # Other data may pick other rows of a table.
                yield from (constant_range(table) for table in network.constants_read(node) if table.size > 1)

    def _pixel_range(self, place: Place, seen: Range) -> Range | None:
        """The usual range that an input of pictures nearly fills. Each pixel value then has its own code."""
        port = Port(self.network.model, place.subgraph, place.index, "", frozenset())
        if place in self.network.writers or not input_layout(port):
            return None
        holding = (Range(low, high) for low, high in USUAL_RANGES if low <= seen.low and seen.high <= high)
        return next((x for x in holding if seen.high - seen.low > 0.8 * (x.high - x.low)), None)

    def _trim(self, place: Place, span: Range) -> Range:
        """The range without the ends that make no difference to its readers, as a sigmoid's flat ones."""
        network, readers = self.network, self.network.readers[place]
        is_result = place.index in network.model.subgraphs[place.subgraph].outputs
        are_functions = readers and all(len(x.reads) == 1 and x.output.type == "FLOAT32" for x in readers)
        if is_result or not are_functions:
            return span
        if all(node.is_elementwise for node in readers):
            return self._cut(place, span, [np.linspace(*span, PROBES, dtype=np.float32)])
        if len(readers) > 1 or not (rows := network.calibration.rows.get(place)):
            return span
        low, high = self._cut(place, span, rows)
        margin = SAMPLED_MARGIN * (high - low)
        return Range(max(low - margin, span.low), min(high + margin, span.high))

    def _cut(self, place: Place, span: Range, probes: Runs) -> Range:
        """Move each end toward 0 until the readers' results on the probes would change by half a step."""
        model, readers = self.network.model, self.network.readers[place]

        def results(low: float, high: float) -> np.ndarray:
            values = {place.index: [np.clip(probe, low, high, dtype=np.float32) for probe in probes]}
            runs = (run_operator(model, node.graph, node.operator, values)[0] for node in readers)
            return np.stack([np.concatenate([result.ravel() for result in each]) for each in runs])

        if not np.isfinite(expected := results(*span)).all():
            return span
        tolerance = np.ptp(expected, axis=1, keepdims=True) / STEPS[self.own_type(place)] / 2

        def is_harmless(low: float, high: float) -> bool:
            return bool((np.abs(results(low, high) - expected) <= tolerance).all())

        def nearest(end: float, is_enough: Callable[[float], bool]) -> float:
            steps = bisect.bisect(range(PROBES), False, key=lambda count: is_enough(end * count / PROBES))
            return end * steps / PROBES

        low = nearest(span.low, lambda end: is_harmless(end, span.high)) if span.low < 0 else span.low
        high = nearest(span.high, lambda end: is_harmless(low, end)) if span.high > 0 else span.high
        return Range(low, high)


def _reach(span: Range) -> float:
    return max(-span.low, span.high)


def _hull(ranges: Iterable[Range]) -> Range:
    """The least range that holds all these, and 0."""
    lows, highs = zip(Range(0, 0), *ranges, strict=True)
    return Range(float(min(lows)), float(max(highs)))
