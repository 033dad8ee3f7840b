"""Matching a data set's classes to a model's outputs."""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..data.labels import label_key

ORDERS = ("numeric", "alphabetical")
MOST_SHOWN = 12

Indices = dict[str | int, int]  # the model's index for each class of the data


def match_classes(
    classes: Sequence[str | int], labels: list[str] | None, count: int, order: str | None, notes: list[str]
) -> Indices:
    """Match in the order given; else by label, by number or alphabetically, where that leaves no doubt."""
    if order not in (None, *ORDERS):
        raise ValueError(f"--order takes {' or '.join(ORDERS)}, not '{order}'")
    names = [name for name in classes if isinstance(name, str)]
    are_numbers = all(re.fullmatch(r"-?\d+", name) for name in names)
    if not order and names and labels and (indices := _by_label(names, labels, are_numbers)):
        method = "label"
    elif order == "numeric" or (are_numbers and not order):
        if not are_numbers:
            raise ValueError(f"--order numeric needs classes named by numbers, not {names[:5]}")
        indices, method = _by_number(classes, count), "number"
        if names and not order and not _sorts_as_text(names, count):
            raise ValueError(
                "the classes are named by numbers, which Keras and PyTorch count in alphabetical order "
                "(0, 1, 10, 11, 2): say how this model does, with --order alphabetical or --order numeric"
            )
    elif len(classes) != count:
        raise ValueError(f"the data has {len(classes)} classes, and the model {count}: give --labels")
    else:
        indices, method = {name: at for at, name in enumerate(sorted(classes, key=str))}, "alphabetical order"
    if names or order:
        pairs = [f"'{name}' is {indices[name]}" for name in sorted(indices, key=indices.__getitem__)]
        more = f" and {len(pairs) - MOST_SHOWN} more" * (len(pairs) > MOST_SHOWN)
        notes.append(f"classes are matched by {method}: {', '.join(pairs[:MOST_SHOWN])}{more}")
    return indices


def _by_label(names: list[str], labels: list[str], are_numbers: bool) -> Indices | None:
    """Each name's label, whole or as one of its synonyms. Numbers that are not all labels give None."""
    whole, synonyms = defaultdict(list), defaultdict(list)
    for index, label in enumerate(labels):
        whole[label_key(label)].append(index)
        for synonym in set(map(label_key, label.split(","))):
            synonyms[synonym].append(index)
    found = {name: whole[label_key(name)] or synonyms[label_key(name)] for name in names}
    if unknown := [name for name in names if not found[name]]:
        if are_numbers:
            return None
        raise ValueError(f"the classes {unknown[:5]} are not among the labels: rename them, or give --labels")
    for name, indices in found.items():
        if len(indices) > 1:
            raise ValueError(
                f"'{name}' is the label of classes {indices}: give --labels that tell them apart"
            )
    return {name: indices[0] for name, indices in found.items()}


def _by_number(classes: Sequence[str | int], count: int) -> Indices:
    if outside := [name for name in classes if not 0 <= int(name) < count]:
        raise ValueError(
            f"the data has a class {outside[0]}, and the model's are 0 to {count - 1}: see --order"
        )
    return {name: int(name) for name in classes}


def _sorts_as_text(names: list[str], count: int) -> bool:
    """Whether the model's class numbers, written as these names are, have the same order as text."""
    is_padded = len(set(map(len, names))) == 1 and any(re.match(r"0\d", name) for name in names)
    return count <= 10 or is_padded or set(names) <= {"0", "1"}
