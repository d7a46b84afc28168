#!/usr/bin/env python3
"""Quantize models with npuscope and with NNCF, and print task metrics and times as Markdown.

    accuracy.py --imagenet DIR --coco DIR --models DIR [--only NAME...] [--forms NAME...]

Both get the same 100 pictures, and `npuscope eval` scores both on others. docs/accuracy.md says
where the folders come from. Needs a build with ort://, and numpy, pillow, onnx, onnxruntime,
openvino, nncf, torch and timm.
"""

import argparse
import contextlib
import json
import logging
import statistics
import subprocess
import sys
import time
from pathlib import Path

import onnx
from accuracy_models import OTHERS, TUNED_ON, Subject, find_subject
from benchmark import print_line
from benchmark_models import PROGRAM, Model

# The settings of each form that npuscope compiles.
FORMS = {
    "int8": [],
    "auto": ["imodel.bits=auto"],
    "minmax": ["imodel.quantizer=minmax"],
    "unfused": ["imodel.fuse_activations=false"],
    "symmetric": ["imodel.symmetric=true"],
    "per-tensor": ["imodel.symmetric=true", "imodel.per_tensor=true"],
}
Row = dict[str, float]


def npuscope(*words: object) -> str:
    command = [str(word) for word in (PROGRAM, *words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return done.stdout


def config_for(subject: Subject, model: Path, folder: Path) -> Path:
    config = {"imodel": {"file": str(model)}, "preprocess": subject.preprocess}
    (folder / "config.yaml").write_text(json.dumps({**config, "param": subject.param}))
    return folder / "config.yaml"


def score(subject: Subject, model: Path, folder: Path, *flags: str) -> float:
    config = config_for(subject, model, folder)
    report = json.loads(npuscope("eval", config, "--data", subject.data, "--json", "-", *flags))
    return 100 * float(report["data_sets"][0]["metrics"][subject.metric])


def measure_ours(subject: Subject, form: str, folder: Path) -> Row:
    """The time is the whole command's: it reads the pictures, and writes every stage."""
    pictures = folder / "calibration.txt"
    pictures.write_text("".join(f"{picture}\n" for picture in subject.calibration))
    config = config_for(subject, subject.model, folder)
    settings = [word for setting in FORMS[form] for word in ("--set", setting)]
    start = time.perf_counter()
    npuscope("compile", config, "--out", folder / form, "--calibrate", pictures, *settings)
    seconds = time.perf_counter() - start
    stage_file = next((folder / form).glob("*_generated.json"))
    return {form: score(subject, stage_file, folder), f"{form}, s": seconds}


def measure_nncf(subject: Subject, folder: Path) -> Row:
    """The metric is of its ONNX backend's model, run node by node. The time is the lesser of that
    backend's and the OpenVINO one's, on tensors that are ready."""
    import nncf
    import openvino

    file = Model(subject.name, subject.model, folder).folded()
    model = onnx.load(file)
    port = model.graph.input[0]
    shape = [max(axis.dim_value, 1) for axis in port.type.tensor_type.shape.dim]
    data = nncf.Dataset([{port.name: subject.tensor(x, shape)} for x in subject.calibration])
    times = []
    for source in (openvino.Core().read_model(file), model):
        start = time.perf_counter()
        quantized = nncf.quantize(
            source, data, preset=nncf.QuantizationPreset.MIXED, subset_size=len(subject.calibration)
        )
        times.append(time.perf_counter() - start)
    onnx.save(quantized, folder / "nncf.onnx")
    metric = score(subject, folder / "nncf.onnx", folder, "--device", "ort://cpu?optimize=none")
    return {"NNCF": metric, "NNCF, s": min(times)}


def measure(subject: Subject, forms: list[str], folder: Path) -> Row:
    folder.mkdir(parents=True, exist_ok=True)
    row: Row = {}
    for form in forms:
        if form == "float":
            row[form] = score(subject, subject.model, folder, "--stage", "o")
        elif form == "NNCF":
            with contextlib.redirect_stdout(sys.stderr):
                row |= measure_nncf(subject, folder)
        else:
            row |= measure_ours(subject, form, folder)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--imagenet", type=Path, required=True, help="one picture for each class")
    parser.add_argument("--coco", type=Path, required=True, help="COCO128, with its masks")
    parser.add_argument("--models", type=Path, required=True, help="has YOLOX and DeepLab")
    parser.add_argument("--work", type=Path, default=Path("build/accuracy"), help="keeps files")
    parser.add_argument("--only", nargs="+", default=TUNED_ON + OTHERS, help="or any of timm's")
    usual = ["float", "int8", "auto", "NNCF", "minmax"]
    parser.add_argument("--forms", nargs="+", choices=["float", "NNCF", *FORMS], default=usual)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    folders = [getattr(arguments, key).resolve() for key in ("imagenet", "coco", "models", "work")]

    timed = [f"{form}, s" for form in ("int8", "auto", "NNCF") if form in arguments.forms]
    columns = arguments.forms + timed
    print_line(["Model", "Metric", *columns])
    print("|---|---" + "|--:" * len(columns) + "|")
    rows = []
    for name in arguments.only:
        subject = find_subject(name, *folders)
        rows.append(measure(subject, arguments.forms, folders[-1] / name))
        print_line([name, subject.metric, *(f"{rows[-1][column]:.1f}" for column in columns)])
    means = [statistics.mean(row[column] for row in rows) for column in columns]
    print_line(["**Mean**", "", *(f"**{mean:.1f}**" for mean in means)])


if __name__ == "__main__":
    main()
