"""MobileNetV2 in 8 bits.

A deep net magnifies one changed value, so LiteRT's own kernels end tens of steps apart. Each op is therefore held to
LiteRT on LiteRT's own operands, and the whole net to the distance between two of its sets of kernels.
"""

import tempfile

import numpy as np
import tensorflow as tf
import writing
from applications import image_network
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.tools import flatbuffer_utils
from writing import fresh, record


def edited(content, edit):
    model = flatbuffer_utils.convert_bytearray_to_object(bytearray(content))
    model.signatureDefs = []
    for number, tensor in enumerate(model.subgraphs[0].tensors):
        tensor.name = f"t{number}"
    edit(model, model.subgraphs[0])
    return flatbuffer_utils.convert_object_to_bytearray(model)


def results(content, inputs, reference):
    (peer := writing.interpreter(content, reference)).allocate_tensors()
    for port in peer.get_input_details():
        peer.set_tensor(port["index"], inputs[port["name"]])
    peer.invoke()
    return {port["name"]: peer.get_tensor(port["index"]) for port in peer.get_output_details()}


def give_every_result(_, graph):
    graph.outputs = [op.outputs[0] for op in graph.operators]


def sever(model, graph):
    """Each op reads inputs of the model, of the names that the results had, and its own result gets another."""
    give_every_result(model, graph)
    read = {index for op in graph.operators for index in op.inputs}
    graph.inputs = [*graph.inputs, *(index for index in graph.outputs if index in read)]
    for op in graph.operators:
        result = schema.TensorT()
        vars(result).update(vars(graph.tensors[op.outputs[0]]), name=f"result_{op.outputs[0]}")
        op.outputs = [len(graph.tensors)]
        graph.tensors.append(result)
    give_every_result(model, graph)


def widen_weights(model, graph):
    for tensor in graph.tensors:
        if tensor.type == schema.TensorType.INT8:
            buffer = model.buffers[tensor.buffer]
            parameters = tensor.quantization
            integers = np.moveaxis(buffer.data.view(np.int8).reshape(tensor.shape), parameters.quantizedDimension, -1)
            values = np.moveaxis(integers * parameters.scale, -1, parameters.quantizedDimension)
            buffer.data = np.frombuffer(values.astype(np.float32).tobytes(), np.uint8)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None


def mobilenetv2(folder):
    model, images = image_network("MobileNetV2")
    samples = [{"x": x[None]} for x in np.concatenate(images)]
    with tempfile.TemporaryDirectory() as saved:
        model.export(saved, verbose=False)
        converters = [tf.lite.TFLiteConverter.from_saved_model(saved) for _ in range(2)]
        whole = writing.convert(converters[0], **writing.full_integer(samples))
        weights_only = writing.convert(converters[1], optimizations=[tf.lite.Optimize.DEFAULT])

    # LiteRT also rounds such a model's activations, so the exact answer is its own for the same weights in f32.
    assert any(tensor["dtype"] == np.int8 for tensor in writing.interpreter(weights_only).get_tensor_details())
    (expected,) = results(edited(weights_only, widen_weights), {"t0": images[0]}, False).values()
    ((case := fresh(folder, "_dynamic_range")) / "model.tflite").write_bytes(weights_only)
    record(case, "model.tflite", [(samples[0], {"output_0": expected})])

    (port,) = writing.interpreter(whole).get_input_details()
    x, severed = writing.as_quantised(images[0], port), edited(whole, sever)
    integers = {"t0": x} | results(edited(whole, give_every_result), {"t0": x}, True)
    inputs = {port["name"]: integers[port["name"]] for port in writing.interpreter(severed).get_input_details()}
    ((case := fresh(folder, "_each_op")) / "model.tflite").write_bytes(severed)
    record(case, "model.tflite", [(inputs, results(severed, inputs, True))], quantised=True)

    ((case := fresh(folder, "_int8")) / "model.tflite").write_bytes(whole)
    np.savez(case / "input.npz", x=x)
    kernels = {"reference": True, "default": False}
    peers = {name: writing.interpreter(whole, reference) for name, reference in kernels.items()}
    np.savez(case / "peers.npz", **{name: peer.get_signature_runner()(x=x)["output_0"] for name, peer in peers.items()})


MAKERS = {"mobilenetv2": mobilenetv2}
