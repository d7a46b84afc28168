#!/usr/bin/env python3
"""Time the compilation of ResNet-50, and compare its peak memory with ONNX Runtime's, in Markdown.

It needs Linux, and the packages of benchmark.py, whose files it shares.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from benchmark_models import PROGRAM, Model, find_models

CALIBRATION_IMAGES = 8
PICTURE = Path(__file__).resolve().parent.parent / "configs/demo/images/shapes1.jpg"
# A child starts with its parent's peak, so the parent must be small.
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
ONNX_RUNTIME = """
import sys, numpy, onnxruntime
if len(sys.argv) > 1:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    for _ in range(3):
        session.run(None, {session.get_inputs()[0].name: numpy.load(sys.argv[2])})
"""


def peak_mib(*command: object) -> float:
    words = [sys.executable, "-c", PEAK_OF_CHILD, *map(str, command)]
    return float(subprocess.run(words, check=True, capture_output=True).stdout)


def compile_seconds(model: Model) -> float:
    with tempfile.TemporaryDirectory() as folder:
        images = Path(folder, "images")
        images.mkdir()
        for seed in range(CALIBRATION_IMAGES):
            image = np.random.default_rng(seed).random(model.input().shape, np.float32)
            np.save(images / f"{seed}.npy", image)
        command = [PROGRAM, "compile", model.onnx_file, "--calibrate", images, "--out", folder]
        start = time.perf_counter()
        subprocess.run([str(word) for word in command], check=True, capture_output=True)
        return time.perf_counter() - start


def print_peaks(model: Model) -> None:
    def own(source: Path, *flags: str, picture: bool = False) -> float:
        run = ["--input", PICTURE if picture else model.input_file(), "--threads", 1, "--frames", 3]
        return peak_mib(PROGRAM, "run", source, *run, "--log-dir", model.folder / "logs", *flags)

    def peer(file: Path) -> float:
        return peak_mib(sys.executable, "-c", ONNX_RUNTIME, file, model.input_file())

    own_bare = peak_mib(PROGRAM, "--version")
    peer_bare = peak_mib(sys.executable, "-c", ONNX_RUNTIME)
    stage_file = model.stage_file("generated", 8)
    rows = [
        ("npuscope, int8, from its stage file", own(stage_file), own_bare),
        ("The same, reading a JPEG", own(stage_file, picture=True), own_bare),
        ("npuscope, int8, compiled on the way", own(model.onnx_file), own_bare),
        ("npuscope, float", own(model.onnx_file, "--stage", "o"), own_bare),
        ("ONNX Runtime, int8", peer(model.for_onnxruntime_int8()), peer_bare),
        ("ONNX Runtime, float", peer(model.onnx_file), peer_bare),
    ]
    print("| Peak, MiB | Whole process | Less the idle program |\n|---|--:|--:|")
    for title, peak, bare in rows:
        print(f"| {title} | {peak:.0f} | {peak - bare:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--work", type=Path, default=Path("build/benchmark"), help="keeps files")
    [model] = find_models([], parser.parse_args().work.resolve(), ["resnet50"])
    print(f"Compiled with {CALIBRATION_IMAGES} images in {compile_seconds(model):.1f} s.\n")
    print_peaks(model)


if __name__ == "__main__":
    main()
