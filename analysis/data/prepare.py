"""Matching what the user gave to a model's inputs, and filling the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...schema import Model, ModelError, validate
from .arrays import MAX_INPUT_BYTES, read_npz
from .c_arrays import ModelSource, open_model
from .ports import Port, find_ports
from .preparation import Preparation, split_name
from .reader import InputReader, Source

Sources = Sequence[Source] | Mapping[str, Source]


@dataclass(frozen=True)
class PreparedInputs:
    """Tensors that are ready to run, and how they were made."""

    runs: list[list[np.ndarray]]  # the inputs of each invocation: one, unless a sound has several windows
    notes: list[str]


def prepare_inputs(
    model: ModelSource, inputs: Sources = (), preparation: Preparation | None = None, backend: str = "numpy"
) -> PreparedInputs:
    """Turn pictures, sound, numbers and arrays into a model's inputs, as `minirt run` does.

    `backend` runs the front end, if there is one.
    """
    preparation = preparation or Preparation()
    ports = input_ports(open_model(model), preparation.signature)
    notes: list[str] = []
    sources = _assign(inputs, ports, notes)
    missing = [port for port in ports if port not in sources]
    if missing and sources and preparation.fill is None:
        raise ValueError(f"nothing was given for {', '.join(map(str, missing))}: give it, or --fill zeros")
    random = np.random.default_rng(preparation.seed) if missing else None
    columns, used = [], set()
    for port in ports:
        steps: list[str] = []
        if port in sources:
            origin, source = sources[port]
            reader = InputReader(port, preparation, backend)
            columns.append(reader.read(source, steps))
            used |= reader.used
        else:
            origin, fill = "no input given", preparation.fill or "random"
            steps.append(f"filled with {fill}" + f" values (seed {preparation.seed})" * (fill == "random"))
            used |= {"fill", "raw", "seed"} if fill == "random" else {"fill", "raw"}
            columns.append([_filled(port, fill, random, preparation.raw, steps)])
        warnings = [step for step in steps if step.startswith("warning")]
        notes += [f"{port}: {origin}, {', '.join(step for step in steps if step not in warnings)}", *warnings]
    preparation.refuse_unused(used)
    counts = {len(column) for column in columns} - {1}
    if len(counts) > 1:
        raise ValueError(f"the sounds give different numbers of windows: {sorted(counts)}")
    runs = [[column[run % len(column)] for column in columns] for run in range(max(counts, default=1))]
    return PreparedInputs(runs, notes)


def input_ports(model: Model, signature: str | None) -> list[Port]:
    """A model's inputs, once it is known that data can be made for them."""
    validate(model)
    ports = find_ports(model, signature)[0]
    most = MAX_INPUT_BYTES // 8  # real values pass through float64
    if (count := sum(port.size for port in ports)) > most:
        raise ModelError(
            f"the model's inputs hold {count:,} values, over the limit of {most:,} for preparing them"
        )
    return ports


def _assign(inputs: Sources, ports: list[Port], notes: list[str]) -> dict[Port, tuple[str, Source]]:
    """Each input's source, and what to call it. Sources with no name take the free inputs in order."""
    by_name = {alias: port for port in reversed(ports) for alias in port.aliases}
    by_name |= {port.name: port for port in reversed(ports)}
    assigned: dict[Port, tuple[str, Source]] = {}
    unnamed = []
    for name, origin, source in _unpack(inputs, by_name, notes):
        if name is None:
            unnamed.append((origin, source))
        elif name not in by_name:
            raise ValueError(f"the model has no input '{name}'; it has {[port.name for port in ports]}")
        elif by_name[name] in assigned:
            raise ValueError(f"{by_name[name]} is given twice")
        else:
            assigned[by_name[name]] = origin, source
    free = [port for port in ports if port not in assigned]
    if len(unnamed) > len(free):
        given = [origin for origin, _ in [*assigned.values(), *unnamed]]
        raise ValueError(
            f"the model takes {[port.name for port in ports]}, but {len(given)} inputs came: {given}"
        )
    return assigned | dict(zip(free, unnamed, strict=False))


def _unpack(
    inputs: Sources, known: Mapping[str, Port], notes: list[str]
) -> list[tuple[str | None, str, Source]]:
    """The name, origin and source of all that was given, with each .npz opened into its arrays."""
    if isinstance(inputs, str | Path | np.ndarray):
        inputs = [inputs]
    found: list[tuple[str | None, str, Source]] = []
    for name, source in inputs.items() if isinstance(inputs, Mapping) else ((None, item) for item in inputs):
        if isinstance(source, str):
            prefix, source = split_name(source)
            name = prefix if name is None else name
        if not isinstance(source, Path):
            found.append((name, "a literal" if isinstance(source, str) else "an array", source))
        elif source.suffix.lower() != ".npz":
            found.append((name, str(source), source))
        else:
            arrays = read_npz(source)
            keys = [key for key in arrays if key in known and name in (None, key)] or list(arrays)
            if not keys:
                raise ValueError(f"{source} holds no arrays")
            if unused := [key for key in arrays if key not in keys]:
                notes.append(f"{source}: {unused} left unused")
            found += [
                (name or (key if key in known else None), f"{source}[{key}]", arrays[key]) for key in keys
            ]
    return found


def _filled(
    port: Port, fill: str, random: "np.random.Generator | None", raw: bool, notes: list[str]
) -> np.ndarray:
    if port.dtype.hasobject:
        notes.append("which for strings means empty ones")
        return np.full(port.shape, b"", object)
    is_whole = port.dtype.kind in "biu" and (raw or not port.quantization)
    if fill == "random" and random:
        values = np.asarray(random.standard_normal(port.shape))
        if is_whole:  # small and never negative, since these are often indices or sizes
            return np.asarray(np.rint(abs(values)), port.dtype)
    elif fill == "iota":
        values = np.arange(port.size, dtype=float).reshape(port.shape)
        if is_whole:
            return values.astype(np.int64).astype(port.dtype)
    else:
        try:
            values = np.full(port.shape, 0.0 if fill == "zeros" else float(fill))
        except ValueError:
            raise ValueError(f"--fill takes random, zeros, iota or a number, not '{fill}'") from None
    return port.encode(values, notes, raw)
