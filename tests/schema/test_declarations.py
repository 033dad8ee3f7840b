"""The declarations against the code that flatc generated from the real schema."""

import flatbuffers
import numpy as np
import pytest

from minirt import schema
from minirt.schema.fields import UNIONS
from minirt.schema.tables import TABLE_FIELDS
from minirt.schema.writer import _Writer

generated = pytest.importorskip("ai_edge_litert.schema_py_generated")

RENAMED = {"Quantization": "QuantizationParameters", "Sparsity": "SparsityParameters"}
SAMPLES = {"float": 1.5, "bool": True, "string": "text", "bytes": b"\1\2", "view": b"\1\2"}


def camel(name):
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def members(name):
    return {key: value for key, value in vars(getattr(generated, name)).items() if not key.startswith("_")}


def sample(field):
    """A value other than the default, which differs from field to field where it can."""
    item = field.kind.strip("[]")
    if item in schema.ENUMS:
        value = next((name for name in schema.ENUMS[item][::-1] if name != field.default), field.default)
    else:
        value = not field.default if field.kind == "bool" else SAMPLES.get(item, field.slot + 2)
    return value if item == field.kind else (value, value)


def as_generated(field, value):
    enum = schema.ENUMS.get(field.kind.strip("[]"))
    if enum:
        return np.vectorize(enum.index)(value).tolist()
    if isinstance(value, str):
        return value.encode()
    return list(value) if isinstance(value, tuple | bytes) else value


def read_with_generated(name, table):
    writer = _Writer(0)
    writer.builder.Finish(writer.table(name, table))
    data = writer.builder.Output()
    root = flatbuffers.encode.Get(flatbuffers.packer.uoffset, data, 0)
    return getattr(generated, RENAMED.get(name, name) + "T").InitFromBuf(data, root)


@pytest.mark.parametrize("enum", schema.ENUMS)
def test_enum_values(enum):
    assert members(enum).items() >= {name: n for n, name in enumerate(schema.ENUMS[enum])}.items()


@pytest.mark.parametrize("union", UNIONS)
def test_union_members(union):
    assert members(union).items() >= {name: n for n, name in enumerate(UNIONS[union], 1)}.items()


def test_every_option_has_its_slot_kind_and_default():
    for name, declared in schema.OPTIONS_TABLES.items():
        fields = [f for f in declared.values() if (name, f.name[:4]) != ("ResizeBilinearOptions", "new_")]
        for options in (schema.Options(name), schema.Options(name, **{f.name: sample(f) for f in fields})):
            theirs = read_with_generated(name, options)
            for field in fields:
                ours = getattr(options, field.name)
                expected = as_generated(field, ours) if ours != () else []
                if not field.required and ours in ((), b""):
                    expected = None  # left out of the file
                assert np.asarray(getattr(theirs, camel(field.name))).tolist() == expected, (name, field)


@pytest.mark.parametrize("name", TABLE_FIELDS)
def test_every_plain_field_has_its_slot_and_kind(name):
    nested = {*TABLE_FIELDS, *UNIONS}
    fields = [
        f for f in TABLE_FIELDS[name] if f.kind.strip("[]") not in nested and f.name != "deprecated_tag"
    ]
    values = {field.name: sample(field) for field in fields}
    theirs = read_with_generated(name, schema.tables.TABLES[name](**values))
    for field in fields:
        assert np.asarray(getattr(theirs, camel(field.name))).tolist() == as_generated(
            field, values[field.name]
        )
