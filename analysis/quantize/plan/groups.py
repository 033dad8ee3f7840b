"""The groups of tensors that must share one scale and zero point."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

from ....ops import Site
from ....schema import Model, called_subgraphs
from ...graph.nodes import StoredNode, is_constant
from ..graphs import Place, floats

Item = TypeVar("Item", bound=Hashable)
Group = tuple[Place, ...]


class Partition(Generic[Item]):
    """Disjoint sets. An item that was never joined to another is a set of its own."""

    def __init__(self) -> None:
        self.parents: dict[Item, Item] = {}

    def find(self, item: Item) -> Item:
        """The item that stands for this one's set."""
        while (parent := self.parents.get(item, item)) != item:
            self.parents[item] = item = self.parents.get(parent, parent)
        return item

    def join(self, items: Iterable[Item]) -> None:
        roots = [self.find(item) for item in items]
        self.parents |= dict.fromkeys(roots[1:], roots[0]) if roots else {}


def passes_values_on(node: StoredNode) -> bool:
    """Whether the operator only hands its operands to a subgraph or a variable, or takes them from one."""
    uses_resource = any(node.graph.tensors[index].type == "RESOURCE" for index in node.reads)
    return uses_resource or bool(called_subgraphs(node.operator))


def find_groups(
    model: Model, entry: int, operators: Mapping[Site, StoredNode], fed_back: Iterable[Group]
) -> dict[Place, Group]:
    """The group of each float activation, and for a variable's handle that of the variable's values."""

    def is_tied(place: Place) -> bool:
        """A constant is stored in each coding that it is read in, so it is free unless it is a result."""
        return (
            not is_constant(model, place.tensor(model))
            or place.index in model.subgraphs[place.subgraph].outputs
        )

    partition, graph = Partition[Place | str](), model.subgraphs[entry]
    places = [Place(entry, index) for index in graph.inputs + graph.outputs]
    for pair in fed_back:  # so that firmware can copy the codes of an output to its input
        partition.join(pair)
    for site, node in operators.items():
        places += [Place(site.subgraph, index) for index in node.reads + node.writes]
        for tied in _ties(model, site, node):
            places += [place for place in tied if isinstance(place, Place)]
            partition.join(item for item in tied if isinstance(item, str) or is_tied(item))
    roots = {place: partition.find(place) for place in places if is_tied(place)}
    members: defaultdict[Place | str, list[Place]] = defaultdict(list)
    for place, root in roots.items():
        if place.tensor(model).type == "FLOAT32":
            members[root].append(place)
    groups = {root: tuple(group) for root, group in members.items()}
    return {place: groups[root] for place, root in roots.items() if root in groups}


def _ties(model: Model, site: Site, node: StoredNode) -> Iterator[list[Place | str]]:
    """The tensors that the operator ties together. Resources are among them, to tie a variable's uses."""

    def here(indices: Iterable[int]) -> list[Place | str]:
        return [Place(site.subgraph, index) for index in indices]

    facts = node.registration
    if callees := called_subgraphs(node.operator):
        called = {number: model.subgraphs[number] for number in callees}
        for at in range(-len(node.reads), 0):  # from the end, as IF does not hand on its first input
            inner = [Place(number, x.inputs[at]) for number, x in called.items() if -at <= len(x.inputs)]
            yield [*here([node.reads[at], *(node.writes[at:][:1] if facts.role == "loop" else [])]), *inner]
        for number, graph in called.items():
            for outer, result in zip(node.writes, graph.outputs, strict=False):
                if node.graph.tensors[outer].type == graph.tensors[result].type:  # not a loop's condition
                    yield [Place(site.subgraph, outer), Place(number, result)]
    elif node.output.type == "RESOURCE":
        yield [*here(node.writes), repr(node.operator.options)]
    elif passes_values_on(node):
        yield here(node.reads + node.writes)
    elif facts.scales == "kept":
        yield here(floats(node.graph, node.reads + node.writes))
