#!/usr/bin/env python3
"""Measure how each command's time grows with the number of ops, as a Markdown table.

Each cell is the command's processor time, less that of starting the program, in microseconds an
op. Work that is linear keeps that figure from the smallest size to the largest. Needs numpy and
onnx.
"""

import argparse
import resource
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

PROGRAM = Path(__file__).resolve().parent.parent / "build/release/bin/npuscope"
SHAPE = [1, 4, 2, 2]

FORMATS = ["json", "html", "trace", "csv", "classic", "mmdeploy", "graph-engine"]
RUN = "--frames 1 --warmup 1 --threads 1 --log-dir logs"
GENERATED = "stages/net_generated.json"
COMMANDS = {
    "inspect .onnx": "inspect net.onnx --json inspected.json",
    "run, stage o": f"run net.onnx --stage o {RUN}",
    "compile": "compile net.onnx --out stages",
    "inspect stage g": f"inspect {GENERATED}",
    "run, stage g": f"run {GENERATED} {RUN} --max-events 1000000 --json profile.json",
    "rewrite": f"rewrite {GENERATED} --out rewritten.json --strip-input-casts "
    "--strip-output-casts --speedmode --compress-ftmp",
    "run, rewritten": f"run rewritten.json {RUN}",
    "report, every format": "report profile.json "
    + " ".join(f"--{flag} report.{flag}" for flag in FORMATS),
    "report a classic log": "report report.classic",
    "compare": "compare profile.json profile.json --html compared.html",
}


class Graph:
    """Tiny ops, so that what is measured is the handling of the graph."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.random = np.random.default_rng(1)

    def op(self, kind: str, *inputs: str, **attributes: object) -> str:
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def conv(self, x: str, gain: float = 1, parts: int = 1) -> str:
        """It shuffles the channels, so that values neither die out nor grow along a chain."""
        weights = gain * self.random.permutation(np.eye(SHAPE[1], dtype=np.float32))
        weights = np.tile(weights, parts)
        name = f"w{len(self.weights)}"
        self.weights.append(onnx.numpy_helper.from_array(weights[:, :, None, None], name))
        return self.op("Conv", x, name)

    def save(self, outputs: list[str], path: Path) -> None:
        float32 = onnx.TensorProto.FLOAT
        inputs = [onnx.helper.make_tensor_value_info("x", float32, SHAPE)]
        results = [onnx.helper.make_tensor_value_info(name, float32, None) for name in outputs]
        graph = onnx.helper.make_graph(self.nodes, "net", inputs, results, self.weights)
        opsets = [onnx.helper.make_opsetid("", 13)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def chain(graph: Graph, ops: int) -> list[str]:
    x = "x"
    for _ in range(ops // 2):
        x = graph.op("Relu", graph.conv(x))
    return [x]


def residual(graph: Graph, ops: int) -> list[str]:
    x = graph.conv("x")
    for _ in range(ops // 4):
        x = graph.op("Add", x, graph.conv(graph.op("Relu", graph.conv(x)), 1 / ops))
    return [x]


def fan(graph: Graph, ops: int) -> list[str]:
    """One value with many readers, whose results are all alive until one op joins them."""
    x = graph.conv("x")
    joined = graph.op("Concat", *(graph.conv(x) for _ in range(ops)), axis=1)
    return [graph.conv(joined, 1 / ops, ops)]


def heads(graph: Graph, ops: int) -> list[str]:
    """Many outputs, each of which becomes three ops."""
    x = graph.conv("x")
    return [graph.op("Relu", graph.conv(x)) for _ in range(ops // 3)]


def crossings(graph: Graph, ops: int) -> list[str]:
    """Every other op falls back to the CPU. With its casts, a pair becomes six ops."""
    x = "x"
    for _ in range(ops // 6):
        x = graph.op("Softmax", graph.conv(x), axis=1)
    return [x]


def pointwise(graph: Graph, ops: int) -> list[str]:
    """One convolution, and ops that can all be fused into it."""
    skip = graph.conv("x")
    x = graph.conv(skip)
    for i in range(ops - 2):
        x = graph.op("Sub" if i % 2 else "Add", x, skip)
    return [x]


GRAPHS: dict[str, Callable[[Graph, int], list[str]]] = {
    build.__name__: build for build in (chain, residual, fan, heads, crossings, pointwise)
}


def seconds_of(command: str, folder: Path) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    done = subprocess.run([PROGRAM, *command.split()], cwd=folder, capture_output=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"npuscope {command}: {done.stderr.decode()}")
    return used() - before


def measure(shape: str, ops: int, parent: Path) -> dict[str, float]:
    folder = parent / f"{shape}_{ops}"
    folder.mkdir(parents=True, exist_ok=True)
    graph = Graph()
    graph.save(GRAPHS[shape](graph, ops), folder / "net.onnx")
    return {name: seconds_of(command, folder) for name, command in COMMANDS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, nargs="+", default=[1000, 10000, 100000])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the files")
    arguments = parser.parse_args()
    cells: dict[str, list[str]] = {name: [] for name in COMMANDS}
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        start = min(seconds_of("--version", Path(temporary)) for _ in range(3))
        for shape in arguments.graphs:
            times = {ops: measure(shape, ops, folder) for ops in arguments.ops}
            for name, row in cells.items():
                each = (1e6 * (times[ops][name] - start) / ops for ops in times)
                row.append(" / ".join(f"{microseconds:.0f}" for microseconds in each))

    print("Microseconds an op, at", " / ".join(f"{ops:,}" for ops in arguments.ops), "ops:\n")
    print("| Command |", " | ".join(arguments.graphs), "|")
    print("|---" * (1 + len(arguments.graphs)) + "|")
    for name, row in cells.items():
        print(f"| {name} |", " | ".join(row), "|")


if __name__ == "__main__":
    main()
