"""Loading and saving: what is kept, and what is refused."""

import copy
import io
import pickle
import struct
import zipfile

import flatbuffers
import numpy as np
import pytest

import minirt
from minirt import ModelError, schema
from oracles import run_litert

generated = pytest.importorskip("ai_edge_litert.schema_py_generated")
WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def data():
    b = minirt.Builder()
    b.output(b.add(b.input((2, 3)), WEIGHTS, activation="RELU"))
    b.signature()
    return b.to_bytes()


def unpacked(data):
    return generated.ModelT.InitFromPackedBuf(data, 0)


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def weights_of(model):
    return model.constant(model.subgraphs[0].tensors[1])


def with_zip(data, files):
    file = io.BytesIO(data)
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_saving_keeps_what_generated_code_wrote(data):
    theirs = unpacked(data)
    tensor, operator = theirs.subgraphs[0].tensors[1], theirs.subgraphs[0].operators[0]
    tensor.quantization = generated.QuantizationParametersT(min=[-1.0], scale=[0.5], zeroPoint=[3])
    tensor.quantization.detailsType = generated.QuantizationDetails.BlockwiseQuantization
    tensor.quantization.details = generated.BlockwiseQuantizationT(0, -1, 32)
    indices = generated.Uint16VectorT([0, 2])
    dimension = generated.DimensionMetadataT(1, 0, 2, indices, 2, indices)
    tensor.sparsity = generated.SparsityParametersT([0, 1], [1], [dimension])
    tensor.variantTensors = [generated.VariantSubTypeT([2], 2, True)]
    operator.builtinOptionsType, operator.builtinOptions = 0, None
    operator.builtinOptions2Type = generated.BuiltinOptions2.StablehloIotaOptions
    operator.builtinOptions2 = generated.StablehloIotaOptionsT(4)
    theirs.metadata = [generated.MetadataT("note", 1)]
    original = packed(theirs)
    assert packed(unpacked(schema.dump(schema.load(original)))) == packed(unpacked(original))


def test_constants_are_aligned_read_only_views(data):
    weights = weights_of(schema.load(data))
    np.testing.assert_array_equal(weights, WEIGHTS)
    assert np.shares_memory(weights, np.frombuffer(data, np.uint8))
    assert not weights.flags.writeable
    assert data.index(WEIGHTS.tobytes()) % 16 == 0


def test_misaligned_data_outside_the_flatbuffer(data):
    theirs = unpacked(data)
    theirs.buffers[1] = generated.BufferT(None, 2001, WEIGHTS.nbytes)
    operator = theirs.subgraphs[0].operators[0]
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 2001 + WEIGHTS.nbytes, 3
    whole = packed(theirs).ljust(2001, b"\0") + WEIGHTS.tobytes() + b"abc"
    for model in (schema.load(whole), schema.load(schema.dump(schema.load(whole)))):
        np.testing.assert_array_equal(weights_of(model), WEIGHTS)
        assert weights_of(model).flags.aligned
        assert model.subgraphs[0].operators[0].custom_options == b"abc"
    with pytest.raises(ModelError, match="cut short"):
        schema.load(whole[:-1])


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [(3, 0, "CONV_2D"), (127, 150, "GELU"), (0, 3, "CONV_2D"), (127, 231, "BUILTIN_231")],
)
def test_both_opcode_fields(data, old, new, name):
    theirs = unpacked(data)
    theirs.operatorCodes[0] = generated.OperatorCodeT(old, None, 1, new)
    model = schema.load(packed(theirs))
    assert model.operator_name(model.subgraphs[0].operators[0]) == name


@pytest.mark.parametrize(
    ("type", "values", "stored"),
    [
        ("INT4", [1, -8, 7], b"\x81\x07"),
        ("INT2", [1, -2, -1, 0, 1], b"\x39\x01"),
        ("STRING", [b"a\0", b""], struct.pack("<4i", 2, 16, 18, 18) + b"a\0"),
    ],
)
def test_packed_and_string_values(type, values, stored):
    assert schema.encode_values(np.array(values, object), type) == stored
    model = schema.Model(buffers=[schema.Buffer(stored)])
    assert model.constant(schema.Tensor((len(values),), type)).tolist() == values


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_models_copy_and_pickle(data, clone):
    assert schema.dump(clone(schema.load(data))) == data


def test_appended_zip_survives_an_edit(data):
    model = schema.load(with_zip(data, {"labels.txt": "cat\ndog", "more.txt": "x"}))
    model.description = "longer than it was" * 9
    saved = schema.dump(model)
    assert schema.associated_files(schema.load(saved)) == {"labels.txt": b"cat\ndog", "more.txt": b"x"}
    assert zipfile.ZipFile(io.BytesIO(saved)).read("more.txt") == b"x"
    assert struct.unpack_from("<I", saved, len(saved) - 6) == (saved.index(b"PK\1\2"),)
    np.testing.assert_array_equal(run_litert(saved, [WEIGHTS])[0], 2 * WEIGHTS)


def test_unpacking_is_capped(data):
    model = schema.load(with_zip(data, {"zeros": bytes(10_000)}))
    with pytest.raises(ModelError, match="over the limit"):
        schema.associated_files(model, max_bytes=9_999)
    assert schema.associated_files(schema.load(data)) == {}


def test_saving_refuses_what_it_cannot_keep(data):
    def refused(change, message):
        theirs = unpacked(data)
        change(theirs, theirs.subgraphs[0])
        model = schema.load(packed(theirs))
        with pytest.raises(ModelError, match=message):
            schema.dump(model)

    refused(lambda _, graph: setattr(graph.tensors[0], "type", 99), "Tensor.type: UNKNOWN_99")
    refused(lambda _, graph: setattr(graph.tensors[0], "name", b"\xff"), "not UTF-8")
    refused(lambda _, graph: setattr(graph.tensors[1], "externalBuffer", 1), "external buffers")
    refused(lambda _, graph: setattr(graph.operators[0], "builtinOptionsType", 250), "UNKNOWN_250")
    refused(lambda model, _: setattr(model.operatorCodes[0], "builtinCode", 231), "BUILTIN_231")
    # AddOptions has a field, where PadOptions has none.
    padding = generated.BuiltinOptions.PadOptions
    refused(
        lambda _, graph: setattr(graph.operators[0], "builtinOptionsType", padding), "field 0 of PadOptions"
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n\n<!DOCTYPE html><html>", "HTML"),
        (b"\x08\x07\x12\x07pytorch", "ONNX"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (b"PK\3\4\0\0\0\0", "zip"),
        (b"hello, world", "TFL3"),
    ],
)
def test_other_files_are_called_what_they_are(tmp_path, content, message):
    (path := tmp_path / "model.tflite").write_bytes(content)
    with pytest.raises(ModelError, match=f"model.tflite: .*{message}"):
        schema.load(path)


def test_damage_gives_a_model_or_a_model_error(data):
    rng = np.random.default_rng(0)
    damaged = [data[:length] for length in range(0, len(data), 3)]
    for _ in range(1500):
        codes = np.frombuffer(data, np.uint8).copy()
        codes[rng.integers(len(data), size=2)] = rng.choice([0, 1, 4, 127, 128, 255], 2)
        damaged.append(codes.tobytes())
    refusals = 0
    for content in damaged:
        try:
            model = schema.load(content)
            schema.validate(model)
            schema.dump(model)
        except ModelError:
            refusals += 1
    assert len(data) // 3 < refusals < len(damaged)


def test_damage_is_located(data):
    name = data.index(b"tensor_1")
    with pytest.raises(ModelError, match=r"model.subgraphs\[0\].tensors\[1\].name needs bytes"):
        schema.load(data[: name - 4] + b"\xff\xff\xff\x7f" + data[name:])


def test_shared_parts_cannot_unfold_without_limit():
    builder = flatbuffers.Builder()
    offset = builder.CreateNumpyVector(np.ones(1000, np.int32))
    for slot in (0, 0, 2):  # a tensor's shape, a subgraph's tensors, the model's subgraphs
        builder.StartObject(3)
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        table = builder.EndObject()
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(table)
        offset = builder.EndVector()
    builder.Finish(table, b"TFL3")
    with pytest.raises(ModelError, match="reuses the file's parts"):
        schema.load(bytes(builder.Output()))


def test_the_number_of_tables_is_capped(data, monkeypatch):
    monkeypatch.setattr(schema.reader, "MAX_TABLES", 5)
    with pytest.raises(ModelError, match="more than 5 tables"):
        schema.load(data)


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "model.bin").write_bytes(b"old")
    with pytest.raises(TypeError):
        schema.write_atomically(path, "not bytes")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_names_are_made_plain():
    assert schema.escape_controls("caf\u00e9\x1b[2J\n\u202e") == "caf\u00e9\\x1b[2J\\n\\u202e"
