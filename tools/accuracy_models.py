"""The models and labelled pictures of accuracy.py. Files are made once."""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

CALIBRATION_PICTURES = 100
# The quantizer's constants were chosen on these four, and on no other.
TUNED_ON = [
    "yolox_nano_416",
    "efficientnet_b0.ra_in1k",
    "mobilenetv3_large_100.ra_in1k",
    "mobilenetv3_small_050.lamb_in1k",
]
OTHERS = [
    "deeplabv3_mnv2_257",
    "deit_tiny_patch16_224.fb_in1k",
    "convnext_atto.d2_in1k",
    "regnety_002.pycls_in1k",
    "mobilenetv2_100.ra_in1k",
    "resnet18.a1_in1k",
]
# COCO's id for each of Pascal VOC's classes 1 to 20.
VOC_IN_COCO = [5, 2, 16, 9, 44, 6, 3, 17, 62, 21, 67, 18, 19, 4, 1, 64, 20, 63, 7, 72]


@dataclass
class Subject:
    """A model, how its pictures are prepared and its outputs decoded, and its data."""

    name: str
    model: Path
    metric: str
    preprocess: dict[str, Any]
    param: dict[str, Any]
    calibration: list[Path]
    data: Path

    def tensor(self, picture: Path, shape: list[int]) -> NDArray[np.float32]:
        """The model's input for a picture, for a quantizer that reads no pictures itself."""
        image = ImageOps.exif_transpose(Image.open(picture)).convert("RGB")
        side = shape[2]
        resize = self.preprocess["resize"]
        short, long = sorted(image.size)
        zoom = self.preprocess["short_side"] / short if resize == "center_crop" else side / long
        width, height = (round(length * zoom) for length in image.size)
        size = (side, side) if resize == "stretch" else (width, height)
        corner = ((side - width) // 2, (side - height) // 2) if resize == "center_crop" else (0, 0)
        canvas = Image.new("RGB", (side, side), (114, 114, 114))
        canvas.paste(image.resize(size, Image.Resampling.BILINEAR), corner)
        levels = np.asarray(canvas)[:, :, :: -1 if self.preprocess["color"] == "bgr" else 1]
        pixels = (levels - np.array(self.preprocess["mean"])) / np.array(self.preprocess["std"])
        return np.array([pixels if shape[3] == 3 else pixels.transpose(2, 0, 1)], np.float32)


def made(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    return path


def export_timm(name: str, path: Path) -> None:
    import timm
    import torch

    model = timm.create_model(name, pretrained=True).eval()
    facts = {key: model.pretrained_cfg[key] for key in ("mean", "std")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.zeros(1, 3, 224, 224),)
        torch.onnx.export(model, example, path, dynamo=False, opset_version=17)
    path.with_suffix(".json").write_text(json.dumps(facts))


def classifier(name: str, imagenet: Path, work: Path) -> Subject:
    """Every tenth picture calibrates, and the others test."""
    pictures = sorted(imagenet.glob("*.JPEG"))
    rows = [f"{picture}\t{label}\n" for label, picture in enumerate(pictures) if label % 10]
    data = made(work / "imagenet.txt", lambda path: path.write_text("".join(rows)))
    model = made(work / "models" / f"{name}.onnx", lambda path: export_timm(name, path))
    facts = json.loads(model.with_suffix(".json").read_text())
    preprocess = {"resize": "center_crop", "short_side": 256, "color": "rgb"}
    preprocess |= {key: [255 * x for x in facts[key]] for key in ("mean", "std")}
    return Subject(name, model, "top1", preprocess, {"task": "classify"}, pictures[::10], data)


def write_voc_masks(coco: Path, listing: Path) -> None:
    classes = np.zeros(256, np.uint8)
    classes[VOC_IN_COCO] = np.arange(1, 21)
    rows = []
    for mask in sorted((coco / "semantic_segmentation/masks/val2017").glob("*.png")):
        Image.fromarray(classes[np.asarray(Image.open(mask))]).save(listing.parent / mask.name)
        rows.append(f"{coco / 'images/val2017' / mask.stem}.jpg\t{listing.parent / mask.name}\n")
    listing.write_text("".join(rows))


def find_subject(name: str, imagenet: Path, coco: Path, models: Path, work: Path) -> Subject:
    """Any name but those of the detector and the segmenter is one of timm's."""
    pictures = sorted((coco / "images/train2017").glob("*.jpg"))[:CALIBRATION_PICTURES]
    model = models / f"{name}.onnx"
    if name == "yolox_nano_416":
        letterbox = {"resize": "letterbox", "placement": "top_left", "color": "bgr"}
        param = {"task": "detect", "head": "yolox", "iou_thresh": 0.45}
        data = coco / "object_detection/config.yaml"
        preprocess = {**letterbox, "mean": 0, "std": 1}
        return Subject(name, model, "mAP50", preprocess, param, pictures, data)
    if name == "deeplabv3_mnv2_257":
        data = made(work / "voc_masks/list.txt", lambda path: write_voc_masks(coco, path))
        preprocess = {"resize": "stretch", "color": "rgb", "mean": 127.5, "std": 127.5}
        return Subject(name, model, "mIoU", preprocess, {"task": "segment"}, pictures, data)
    return classifier(name, imagenet, work)
