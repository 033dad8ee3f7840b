"""Models that show what they were given, and the command line."""

import io
import json
import zipfile
from importlib.resources import files

import flatbuffers
import numpy as np
from click.testing import CliRunner

from minirt import Builder, schema
from minirt.cli import main

EXAMPLES = files("minirt") / "models"


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def command_json(*arguments):
    result = command(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refusal(*arguments):
    """The message of a command that must exit with 2 and print nothing else."""
    result = command(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


def echo(shape, dtype=np.float32, quantization=None, name="y"):
    """A model whose output is its input."""
    b = Builder()
    x = b.input(shape, dtype, "x", quantization)
    b.output(b.slice(x, np.zeros(len(shape), np.int32), np.full(len(shape), -1, np.int32)), name=name)
    return b.build()


def saved(model, path="model.tflite"):
    schema.save(model, path)
    return path


def describe(model, mean=(), std=(), rate=0, channels=0, labels=None):
    """Give a model of one input and one output its TFLITE_METADATA, as metadata_schema.fbs lays it out."""
    b = flatbuffers.Builder()

    def table(offsets, byte=(0, 0), uints=()):
        b.StartObject(8)
        b.PrependUint8Slot(*byte, 0)
        for slot, offset in offsets.items():
            b.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, value in enumerate(uints):
            b.PrependUint32Slot(slot, value, 0)
        return b.EndObject()

    def list_of(offset):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    normalization = table({0: b.CreateNumpyVector(np.float32(mean)), 1: b.CreateNumpyVector(np.float32(std))})
    content = table({1: table({}, uints=(rate, channels))}, byte=(0, 4))
    x = table({3: content, 4: list_of(table({1: normalization}, byte=(0, 1)))})
    y = table({6: list_of(table({0: b.CreateString("names.txt")}, byte=(2, 2)))})
    b.Finish(table({3: list_of(table({2: list_of(x), 3: list_of(y)}))}), b"M001")
    model.metadata.append(schema.Metadata("TFLITE_METADATA", len(model.buffers)))
    model.buffers.append(schema.Buffer(bytes(b.Output())))
    if labels:
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("names.txt", "\n".join(labels))
        model.appendix = stream.getvalue()
    return model
