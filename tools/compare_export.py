#!/usr/bin/env python3
"""Run npuscope's QDQ exports in ONNX Runtime, and compare them with the simulator, as Markdown.

    compare_export.py --layers
    compare_export.py [--images DIR --test FILE] MODEL.onnx...

Each export must pass onnx.checker. It is run twice: node by node as the standard defines it, and
with ONNX Runtime's fusions. A single layer must be within one step of the simulator, and a model
must have a cosine of 0.995; otherwise the exit code is 1. A model with a configs/<model>.yaml gets
the images, and any other seeded random inputs. Needs numpy, onnx and onnxruntime.
"""

import argparse
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from compare_onnxruntime import PROGRAM, Array, cosine, npuscope, preprocessed
from onnx import helper, numpy_helper

PRODUCTS = ("Conv", "Gemm", "MatMul")
RANDOM = np.random.default_rng(1)


@dataclass
class Result:
    ours: list[Array]
    plain: list[Array]
    fused: list[Array]
    export: onnx.ModelProto
    fused_products: int


def run_export(path: Path, inputs: list[Array], optimized: Path | None) -> list[Array]:
    """With `optimized`, where the fused graph goes; without, no node is changed."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_DISABLE_ALL
    if optimized:
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(optimized)
    # Its default int8 kernels saturate on CPUs without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {port.name: inputs[i].astype(np.float32) for i, port in enumerate(session.get_inputs())}
    return [output.astype(np.float64) for output in session.run(None, feed)]


def compare(source: list[object], inputs: list[Array], bits: int, folder: Path) -> Result:
    export = folder / "export.onnx"
    stages = folder / f"stages{bits}"
    command = [PROGRAM, "compile", *source, "--bits", bits, "--out", stages]
    done = subprocess.run(
        [*map(str, command), "--export-onnx", str(export)],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    onnx.checker.check_model(export, full_check=True)
    flags: list[object] = ["--frames", 1, "--warmup", 0, "--threads", 1, "--log-dir", folder]
    model = onnx.load(export)
    for i, x in enumerate(inputs):
        np.save(folder / f"x{i}.npy", x.astype(np.float32))
        flags += ["--input", f"{model.graph.input[i].name}={folder}/x{i}.npy"]
    # The adapted stage has no rewrites, and gives the generated one's bits.
    npuscope("run", next(stages.glob("*_adapted.json")), "--save-outputs", folder, *flags)
    plain = run_export(export, inputs, None)
    fused = run_export(export, inputs, folder / "fused.onnx")
    ours = [np.load(folder / f"{i}.npy").astype(np.float64) for i in range(len(plain))]
    types = Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)
    integer_products = types["QLinearConv"] + types["QGemm"] + types["QLinearMatMul"]
    return Result(ours, plain, fused, model, integer_products)


def layers() -> Iterator[tuple[str, list[tuple[int, ...]], list[Any], dict[str, Any]]]:
    """A name, the shapes of the inputs, the op's further inputs, and its attributes."""

    def weights(*shape: int) -> Any:
        return RANDOM.uniform(-1, 1, shape).astype(np.float32)

    x = (2, 24, 15, 13)
    yield "Conv", [x], [weights(33, 24, 3, 3), weights(33)], {"pads": [1, 0, 2, 1]}
    yield "Conv, grouped", [x], [weights(9, 8, 3, 1)], {"group": 3, "strides": [2, 1]}
    yield "Conv, depthwise", [x], [weights(24, 1, 3, 3)], {"group": 24, "dilations": [2, 2]}
    yield "Conv, 1-D", [x[:3]], [weights(5, 24, 3), weights(5)], {"auto_pad": "SAME_UPPER"}
    yield "ConvTranspose", [x], [weights(24, 5, 3, 3), weights(10)], {"group": 2, "strides": [2, 2]}
    yield "Gemm", [(40, 300)], [weights(17, 300), weights(17)], {"transB": 1}
    yield "MatMul", [x], [weights(13, 19)], {}
    yield "MatMul, two maps", [x, (24, 13, 9)], [], {}
    yield "MaxPool", [x], [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}
    yield "AveragePool", [x], [], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}
    yield "GlobalAveragePool", [x], [], {}
    for name in ("Add", "Sub", "Mul", "Max", "Min"):
        yield name, [x, (2, 24, 1, 1)], [], {}
    yield "Add, constant", [x], [weights(24, 1, 1)], {}
    yield "PRelu", [x], [weights(24, 1, 1)], {}
    for name in ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSwish", "Gelu", "Mish", "Sin"):
        yield name, [x], [], {}
    yield "Clip", [x], [np.float32(-1), np.float32(2)], {}
    yield "Concat", [x, (2, 7, 15, 13)], [], {"axis": 1}
    yield "Slice", [x], [np.array(entries) for entries in ([1, 2], [20, 13], [1, 3], [3, 2])], {}
    yield "Gather, a shuffle", [x], [RANDOM.permutation(24)], {"axis": 1}
    yield "Pad", [x], [np.array([0, 0, 1, 2, 0, 3, 2, 1])], {}
    yield "Tile", [x], [np.array([1, 2, 1, 2])], {}
    yield "Resize", [x], [np.array(list(s), np.float32) for s in ((), (1, 1, 2, 1.5))], {}


def layer_model(name: str, shapes: list[Any], constants: list[Any], attributes: Any) -> Any:
    """The op, and a product after it that keeps it on the NPU. The first output is the op's."""
    inputs = [
        helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, shape)
        for i, shape in enumerate(shapes)
    ]
    tensors = [numpy_helper.from_array(np.asarray(c), f"c{i}") for i, c in enumerate(constants)]
    nodes = []
    names = [port.name for port in inputs]
    if name.split(",")[0] not in (*PRODUCTS, "ConvTranspose"):
        # Such an op runs on the NPU only if its inputs are there. Reversing them rounds nothing.
        bounds = {"starts": -1, "ends": -99, "axes": 1, "steps": -1}
        tensors += [numpy_helper.from_array(np.array([v]), key) for key, v in bounds.items()]
        nodes = [helper.make_node("Slice", [x, *bounds], [f"{x}_reversed"]) for x in names]
        names = [node.output[0] for node in nodes]
    operands = names + [f"c{i}" for i in range(len(constants))]
    nodes.append(helper.make_node(name.split(",")[0], operands, ["y"], "layer", **attributes))
    outputs = [helper.make_empty_tensor_value_info("y")]
    graph = helper.make_graph(nodes, "layer", inputs, outputs, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    model = onnx.shape_inference.infer_shapes(model)
    if len(nodes) > 1:
        channels = model.graph.output[0].type.tensor_type.shape.dim[1].dim_value
        last = numpy_helper.from_array(np.ones((1, channels, 1, 1), np.float32), "last")
        model.graph.initializer.append(last)
        model.graph.node.append(helper.make_node("Conv", ["y", "last"], ["z"]))
        model.graph.output.append(helper.make_empty_tensor_value_info("z"))
    return model


def steps_apart(result: Result, theirs: list[Array]) -> int:
    graph = result.export.graph
    last = next(node for node in graph.node if node.output[0] == graph.output[0].name)
    if last.op_type != "DequantizeLinear":
        raise SystemExit(f"{last.op_type} did not run on the NPU")
    scale = next(numpy_helper.to_array(t) for t in graph.initializer if t.name == last.input[1])
    return round(float(np.abs(result.ours[0] - theirs[0]).max() / scale))


def check_layers() -> bool:
    print("| Layer | Steps, 8 bits | Fused | Steps, 16 bits | Fused |\n|---|---|---|---|---|")
    worst = 0
    for name, shapes, constants, attributes in layers():
        steps = []
        with tempfile.TemporaryDirectory() as text:
            folder = Path(text)
            onnx.save(layer_model(name, shapes, constants, attributes), folder / "layer.onnx")
            inputs = [RANDOM.uniform(-3, 3, shape) for shape in shapes]
            source: list[object] = [folder / "layer.onnx"]
            for i, x in enumerate(inputs):
                np.save(folder / f"x{i}.npy", x.astype(np.float32))
                source += ["--calibrate", f"x{i}={folder}/x{i}.npy"]
            for bits in (8, 16):
                result = compare(source, inputs, bits, folder)
                steps += [steps_apart(result, result.plain), steps_apart(result, result.fused)]
        worst = max(worst, *steps)
        print("| " + " | ".join([name, *map(str, steps)]) + " |", flush=True)
    return worst <= 1


def check_model(model: Path, arguments: argparse.Namespace) -> bool:
    config = arguments.configs / f"{model.stem}.yaml"
    cosines: list[float] = []
    with tempfile.TemporaryDirectory() as text:
        folder = Path(text)
        if arguments.images and config.exists():
            source: list[object] = [config, "--calibrate", arguments.images]
            source += ["--set", f"imodel.file={model}"]
            inputs = [preprocessed(config, model, arguments.test)]
        else:
            shape = npuscope("inspect", model)["inputs"][0]["shape"]
            inputs = [np.random.default_rng(1).uniform(-1, 1, shape)]
            np.save(folder / "x0.npy", inputs[0].astype(np.float32))
            source = [model, "--calibrate", folder / "x0.npy"]
        for bits in (16, 8):
            result = compare(source, inputs, bits, folder)
            for theirs in (result.fused, result.plain):
                cosines.insert(0, min(map(cosine, result.ours, theirs)))
    products = sum(node.op_type in PRODUCTS for node in result.export.graph.node)
    cells = [model.stem, *(f"{c:.5f}" for c in cosines), f"{result.fused_products} of {products}"]
    print("| " + " | ".join(cells) + " |", flush=True)
    return all(c >= 0.995 for c in cosines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files with one float input")
    parser.add_argument("--layers", action="store_true", help="one layer of each kind")
    parser.add_argument("--configs", type=Path, default=Path("configs"), help="has <stem>.yaml")
    parser.add_argument("--images", type=Path, help="a folder to calibrate on")
    parser.add_argument("--test", type=Path, help="the image to compare on")
    arguments = parser.parse_args()
    if bool(arguments.images) != bool(arguments.test) or not (arguments.layers or arguments.models):
        parser.error("give --layers or models, and --images only together with --test")
    passes = [check_layers()] if arguments.layers else []
    if arguments.models:
        print("| Model | Cosine, 8 bits | Fused | Cosine, 16 bits | Fused | Products fused |")
        print("|---|---|---|---|---|---|")
    passes += [check_model(model.resolve(), arguments) for model in arguments.models]
    raise SystemExit(0 if all(passes) else 1)


if __name__ == "__main__":
    main()
