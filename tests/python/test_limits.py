"""Small files that ask for more than docs/limits.md allows. Each is refused, within the caps, in words that say why."""

import json
import os
import sys
import zipfile
import zlib

import numpy as np
import onnx
import pytest
from capped import capped
from onnx import TensorProto, helper
from tensorboard.compat.proto.graph_pb2 import GraphDef

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
HEADER = '<ir_version: 10, opset_import: ["": 21, "own": 1]>'


def model(graph, *functions):
    heading = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    return onnx.parser.parse_model(
        f"{HEADER} case {graph}" + "".join(f" {heading} {function}" for function in functions)
    )


def filled(*shape):
    return f"size = Constant<value_ints = {list(shape)}>() v0 = ConstantOfShape(size)"


def chain(count, node):
    """`node` reads `{0}`, which is the result of the one before."""
    return " ".join(f"v{at + 1} = {node.format(f'v{at}')}" for at in range(count))


def empty_weight(**fields):
    proto = model("() => (float[?] y) { y = Neg(w) }")
    proto.graph.initializer.append(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    return proto


def nested_branches(depth):
    leaf = onnx.parser.parse_graph("leaf () => (bool y) { y = Not(x) }")
    graph = leaf
    for _ in range(depth):
        outer = helper.make_graph([helper.make_node("If", ["x"], ["y"], else_branch=leaf)], "arm", [], leaf.output)
        # Python's own parser, which `make_node` goes through, nests no deeper than 100 messages.
        node = outer.node[0].SerializeToString() + field(5, field(1, b"then_branch") + GRAPH + field(6, encoded(graph)))
        graph = field(1, node) + field(12, leaf.output[0].SerializeToString())
    x = helper.make_tensor_value_info("x", TensorProto.BOOL, [])
    return b"\x08\x0a" + field(7, graph + field(11, x.SerializeToString())) + field(8, b"\x10\x15")


# The field of an attribute that says that it is a graph.
GRAPH = b"\xa0\x01\x05"


def encoded(message):
    return message if isinstance(message, bytes) else message.SerializeToString()


def field(number, content):
    size, left = b"", len(content)
    while left >= 0x80:
        size, left = size + bytes([left & 0x7F | 0x80]), left >> 7
    return bytes([number << 3 | 2]) + size + bytes([left]) + content


def doubling_calls(stem):
    calls = [f"f{at} (x) => (y) {{ [{stem}] t = own.f{at + 1}(x) [{stem}] y = own.f{at + 1}(t) }}" for at in range(40)]
    return model("(float[1] x) => (float[1] y) { y = own.f0(x) }", *calls, "f40 (x) => (y) { y = Neg(x) }")


def frozen(*nodes, calls_itself=False):
    """Each node is its name, its op and its inputs. A constant is 2^36 copies of one float."""
    graph = GraphDef()
    for name, op, *inputs in map(str.split, nodes):
        node = graph.node.add(name=name, op=op, input=inputs)
        if op in ("Const", "Placeholder"):
            node.attr["dtype"].type = 1
        if op == "Const":
            tensor = node.attr["value"].tensor
            tensor.dtype, tensor.float_val[:], tensor.tensor_shape.dim.add().size = 1, [1], 1 << 36
    if calls_itself:
        function = graph.library.function.add(signature={"name": "f"}, ret={"y": "again:y:0"})
        function.signature.input_arg.add(name="x")
        function.signature.output_arg.add(name="y")
        function.node_def.add(name="again", op="f", input=["x"])
    return graph


def tfjs(topology, paths=()):
    return json.dumps({"modelTopology": topology, "weightsManifest": [{"paths": paths, "weights": []}]}).encode()


GROWING = """(float[1] x) => (float[?] y) { turns = Constant<value_int = 60>()
  y = Loop(turns, , x) <body = turn (int64 at, bool on, float[?] a) => (bool on, float[?] b) {
    b = Concat<axis = 0>(a, a) }> }"""
OUTPUTS = ", ".join(f"float[?] v{at}" for at in range(1, 41))
REFUSED = {
    "a weight without its data": (lambda: empty_weight(dims=[1 << 39]), 'weight "w"'),
    "a weight past the count": (lambda: empty_weight(dims=[1 << 40, 2]), "limit of 2^40 elements"),
    "an empty axis beside huge ones": (lambda: empty_weight(dims=[0, 1 << 40, 1 << 40]), "limit of 2^40 elements"),
    "a huge input": (lambda: model(f"(float[{1 << 32}] x) => (float[?] y) {{ y = Neg(x) }}"), "limit of 1 GiB"),
    "an input past the count": (
        lambda: model(f"(float[n, {1 << 40}, {1 << 40}] x) => (float[?] y) {{ y = Neg(x) }}"),
        "limit of 2^40 elements",
    ),
    "a huge output": (lambda: model(f"() => (float[?] v0) {{ {filled(1 << 39)} }}"), "cannot allocate"),
    "outputs that add up": (
        lambda: model(f"(float[1] x) => ({OUTPUTS}) {{ {filled(1 << 26)} {chain(40, 'Add({0}, x)')} }}"),
        "cannot allocate",
    ),
    "a constant that doubles": (
        lambda: model(
            "() => (float[?] v38) { v0 = Constant<value_floats = [1.0, 2.0]>() "
            + chain(38, "Concat<axis = 0>({0}, {0})")
            + "}"
        ),
        "cannot allocate",
    ),
    "a loop that doubles": (lambda: model(GROWING), "cannot allocate"),
    "a huge row": (
        lambda: model(
            f"""(float[1] x) => (float[1] y) {{ size = Constant<value_ints = [{1 << 36}]>() row = Expand(x, size)
            one = Constant<value_ints = [1]>() y, at = TopK(row, one) }}"""
        ),
        "cannot allocate",
    ),
    "a size that takes long to work out": (
        lambda: model(
            f"""() => (float[?] y) {{ {filled(1 << 38)} sum = ReduceSum(v0) len = Cast<to = 7>(sum)
            y = ConstantOfShape(len) }}"""
        ),
        "takes more than 4194304 steps",
    ),
    "too many axes": (lambda: model(f"() => (float[?] v0) {{ {filled(*[1] * 17)} }}"), "more than 16 axes"),
    "a wide window without a kernel": (
        lambda: model("(double[1, 1, 99, 99] x) => (double[?] y) { y = MaxPool<kernel_shape = [65, 65]>(x) }"),
        "past 4096 taps",
    ),
    "a zero point of another type": (
        lambda: model("(int8[1, 1, 1] x, int32 zero) => (int32[?] y) { y = ConvInteger(x, x, zero) }"),
        "a zero point is i32, and must be i8",
    ),
    "a cycle": (lambda: model("(float[1] x) => (float[1] y) { y = Add(x, z) z = Neg(y) }"), "cycle"),
    "a function that calls itself": (
        lambda: model("(float[1] x) => (float[1] y) { y = own.f(x) }", "f (x) => (y) { y = own.f(x) }"),
        "limit of 64 levels",
    ),
    "deep branches": (lambda: nested_branches(70), "limit of 64 levels"),
    "calls that double": (lambda: doubling_calls("n" * 500), "limit of 256 MiB"),
    "a filled constant": (lambda: frozen("w Const", "y Neg w"), "unpacks past the limit of 1 GiB"),
    "a cycle in a frozen graph": (lambda: frozen("a Neg b", "b Neg a", "y Neg a"), "cycle"),
    "a frozen graph that calls itself": (lambda: frozen("x Placeholder", "y f x", calls_itself=True), "48 levels"),
    "a shard that is listed twice": (lambda: tfjs({}, ["model", "./model"]), "twice"),
    "deep JSON": (lambda: b'{"modelTopology": ' + b"[" * 100_000, "recursion limit"),
}


def assert_refused(words, *args):
    status, message = capped(*args, gib=1)
    assert status == 2 and words in message and "help: " in message, f"status {status}: {message[-2000:]}"


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_is_refused(name, tmp_path):
    make, words = REFUSED[name]
    (path := tmp_path / "model").write_bytes(encoded(make()))
    assert path.stat().st_size < 200_000
    assert_refused(words, "bench", path)


@pytest.mark.full
def test_a_million_nodes_are_the_most(tmp_path):
    proto = doubling_calls("n")
    del proto.functions[:18]
    proto.graph.node[0].op_type = "f18"
    onnx.save(proto, path := tmp_path / "model.onnx")
    status, message = capped("bench", path)
    assert status == 2 and "limit of 1000000 nodes" in message, message


def test_weights_in_a_pipe_are_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    proto = empty_weight(
        dims=[1], data_location=TensorProto.EXTERNAL, external_data=[{"key": "location", "value": "pipe"}]
    )
    (tmp_path / "model.onnx").write_bytes(encoded(proto))
    assert_refused("not a regular file", "run", tmp_path / "model.onnx")


def test_sizes_that_multiply_out_are_left_to_the_run(tmp_path):
    """Expanded, the last size would have 2^30 terms."""
    steps = [
        f"a{at} = Concat<axis = 0>(v{at}, one) b{at} = Unsqueeze(a{at}, last) c{at} = Mul(b{at}, a{at}) "
        f"d{at} = Reshape(c{at}, flat) v{at + 1} = Slice(d{at}, last, end)"
        for at in range(30)
    ]
    constants = {"last": [1], "flat": [-1], "end": [(1 << 63) - 1]}
    known = " ".join(f"{name} = Constant<value_ints = {ints}>()" for name, ints in constants.items())
    text = f"(float[n] v0) => (float[?] v30) {{ {known} one = Constant<value_floats = [1.0]>() {' '.join(steps)} }}"
    onnx.save(model(text), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", np.float32([]))
    status, message = capped("run", tmp_path / "model.onnx", "--input", tmp_path / "x.npy", gib=1)
    assert status == 0, message


def bomb(path, names, mebibytes, declared):
    """Each entry is so many zeros, in a thousandth of that, and says that it has `declared` bytes."""
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    stream = block * mebibytes + packer.flush()
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, stream)
            entry = archive.getinfo(name)
            entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, declared
    return path


BOMBS = [(2000, 2000 << 20, "unpacks past the limit"), (2000, 100, "declared uncompressed size")]


@pytest.mark.parametrize("mebibytes, declared, words", BOMBS)
def test_a_zip_bomb_is_refused(mebibytes, declared, words, tmp_path):
    onnx.save(model("(float[?] x) => (float[?] y) { y = Neg(x) }"), path := tmp_path / "model.onnx")
    assert_refused(words, "run", path, "--input", bomb(tmp_path / "x.npz", ["x.npy"], mebibytes, declared))
    assert_refused(words, "run", bomb(tmp_path / "m.keras", ["config.json", "model.weights.h5"], mebibytes, declared))


def test_entries_of_an_archive_count_together(tmp_path):
    onnx.save(model("(float[?] x) => (float[?] y) { y = Neg(x) }"), path := tmp_path / "model.onnx")
    archive = bomb(tmp_path / "x.npz", [f"x{at}.npy" for at in range(20)], 64, 64 << 20)
    assert_refused("unpacks past the limit", "run", path, "--input", archive)
