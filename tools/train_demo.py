#!/usr/bin/env python3
"""Trains the demo's detector on shapes that it draws itself, and writes configs/demo/.

Needs torch, onnx, numpy and pillow, and about five minutes of one core. Every random choice is
seeded, but float sums differ between processors, so another machine gives slightly other weights.
"""

import argparse
import colorsys
import math
import operator
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw
from torch import Tensor, fx, nn
from torch.nn import functional

CLASSES = ("circle", "square", "triangle")
INPUT_SIZE = 160
TRAINING_SIZE = 128  # The network is fully convolutional, and smaller pictures train faster.
LETTERBOX_GREY = (114, 114, 114)
STRIDES = (8, 16)
ANCHORS = (((22, 22), (34, 34)), ((48, 48), (68, 68)))  # As in configs/demo.yaml.
FIELDS = 5 + len(CLASSES)
SAMPLE_SIZES = ((480, 360), (400, 400), (360, 480), (512, 320), (480, 360), (320, 320))

Color = tuple[int, int, int]


@dataclass(frozen=True)
class Box:
    """A class and its centre and size, in pixels."""

    label: int
    x: float
    y: float
    w: float
    h: float

    def touches(self, other: "Box") -> bool:
        return abs(self.x - other.x) < 0.52 * (self.w + other.w) and abs(
            self.y - other.y
        ) < 0.52 * (self.h + other.h)


def random_color(
    rng: random.Random, saturation: tuple[float, float], value: tuple[float, float]
) -> Color:
    r, g, b = colorsys.hsv_to_rgb(rng.random(), rng.uniform(*saturation), rng.uniform(*value))
    return round(255 * r), round(255 * g), round(255 * b)


def draw_background(rng: random.Random, width: int, height: int) -> Image.Image:
    """A light or dark blend of a few colours, crossed by faint lines."""
    value = (0.7, 1.0) if rng.random() < 0.55 else (0.08, 0.4)
    patches = Image.new("RGB", (3, 2))
    patches.putdata([random_color(rng, (0.0, 0.35), value) for _ in range(6)])
    image = patches.resize((width, height), Image.Resampling.BILINEAR)
    pen = ImageDraw.Draw(image)
    for _ in range(rng.randint(0, 5)):
        ends = [(rng.uniform(-0.5, 1.5) * width, rng.uniform(-0.5, 1.5) * height) for _ in range(2)]
        pen.line(ends, random_color(rng, (0.0, 0.35), value), max(1, width // 160))
    return image


def outline(rng: random.Random, label: int, size: float) -> list[tuple[float, float]]:
    """The corners of a slightly turned shape about the origin, whose longer side is `size`."""
    corners = {"circle": 64, "square": 4, "triangle": 3}[CLASSES[label]]
    turn = rng.uniform(-0.3, 0.3) + math.pi / 2 + math.pi / corners
    if corners == 3:
        turn += rng.choice((0, 0, 1, 2, 3)) * math.pi / 2
    angles = turn + np.arange(corners) * 2 * math.pi / corners
    points = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    low, high = points.min(axis=0), points.max(axis=0)
    return [(x, y) for x, y in (points - (low + high) / 2) * size / (high - low).max()]


def draw_scene(
    rng: random.Random, width: int, height: int, zoom: float, count: int
) -> tuple[Image.Image, list[Box]]:
    """Up to `count` shapes that do not overlap. `zoom` is pixels here to a network pixel."""
    fine = 2  # Drawn larger and reduced, for smooth edges.
    image = draw_background(rng, fine * width, fine * height)
    pen = ImageDraw.Draw(image)
    boxes: list[Box] = []
    for _ in range(count):
        label = rng.randrange(len(CLASSES))
        size = min(zoom * 18 * 4 ** rng.random(), 0.9 * min(width, height))
        points = outline(rng, label, size)
        w, h = 2 * max(x for x, _ in points), 2 * max(y for _, y in points)
        for _ in range(20):
            x = rng.uniform(w / 2 + 2, width - w / 2 - 2)
            y = rng.uniform(h / 2 + 2, height - h / 2 - 2)
            box = Box(label, x, y, w, h)
            if any(box.touches(other) for other in boxes):
                continue
            behind = np.array(image.getpixel((int(fine * x), int(fine * y))))
            color = random_color(rng, (0.45, 1.0), (0.45, 1.0))
            if np.abs(behind - color).sum() < 170:
                continue
            pen.polygon([(fine * (x + dx), fine * (y + dy)) for dx, dy in points], color)
            boxes.append(box)
            break
    return image.reduce(fine), boxes


def training_picture(rng: random.Random) -> tuple[Tensor, list[Box]]:
    """A scene as the network meets it: often with the grey bars of a letterbox."""
    short = rng.choice((TRAINING_SIZE, rng.randint(84, TRAINING_SIZE)))
    width, height = rng.choice(((TRAINING_SIZE, short), (short, TRAINING_SIZE)))
    scene, boxes = draw_scene(rng, width, height, 1, rng.randint(2, 7))
    left, top = (TRAINING_SIZE - width) // 2, (TRAINING_SIZE - height) // 2
    picture = Image.new("RGB", (TRAINING_SIZE, TRAINING_SIZE), LETTERBOX_GREY)
    picture.paste(scene, (left, top))
    moved = [Box(box.label, box.x + left, box.y + top, box.w, box.h) for box in boxes]
    return torch.from_numpy(np.array(picture)), moved


class Block(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.bn = nn.BatchNorm2d(outputs)
        self.silu = nn.SiLU()


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = Block(channels, channels // 2, 1)
        self.expand = Block(channels // 2, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.expand(self.reduce(x))
        return x + change


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = Block(3, 8, 3, 2)
        self.down4 = Block(8, 16, 3, 2)
        self.down8 = Block(16, 32, 3, 2)
        self.res8 = Residual(32)
        self.down16 = Block(32, 48, 3, 2)
        self.res16a = Residual(48)
        self.res16b = Residual(48)
        self.lateral = Block(48, 16, 1)
        self.upsample = nn.Upsample(scale_factor=2)
        self.neck = Block(48, 32, 3)
        self.head8 = nn.Conv2d(32, len(ANCHORS[0]) * FIELDS, 1)
        self.head16 = nn.Conv2d(48, len(ANCHORS[1]) * FIELDS, 1)
        for head in (self.head8, self.head16):
            assert head.bias is not None
            head.bias.data[4::FIELDS] = -4  # Most cells hold no object.

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.res8(self.down8(self.down4(self.stem(images))))
        coarse = self.res16b(self.res16a(self.down16(fine)))
        merged = self.neck(torch.cat([fine, self.upsample(self.lateral(coarse))], 1))
        return self.head8(merged), self.head16(coarse)


def assign(labels: list[list[Box]], head: int) -> Tensor:
    """A row (picture, anchor, row, column, class, x, y, w, h) for each cell that owes a box."""
    stride, cells = STRIDES[head], TRAINING_SIZE // STRIDES[head]
    rows = []
    for picture, boxes in enumerate(labels):
        for box in boxes:
            x, y = box.x / stride, box.y / stride
            near = {(int(x), int(y)), (int(x - 0.5), int(y)), (int(x + 0.5), int(y))}
            near |= {(int(x), int(y - 0.5)), (int(x), int(y + 0.5))}
            for anchor, (side, _) in enumerate(ANCHORS[head]):
                if 1 / 1.4 < max(box.w, box.h) / side < 1.4:
                    rows += [
                        (picture, anchor, row, column, box.label, box.x, box.y, box.w, box.h)
                        for column, row in sorted(near)
                        if max(column, row) < cells
                    ]
    return torch.tensor(rows, dtype=torch.float32).reshape(-1, 9)


def head_loss(output: Tensor, labels: list[list[Box]], head: int) -> Tensor:
    logits = torch.unflatten(output, 1, (-1, FIELDS)).permute(0, 1, 3, 4, 2)
    targets = assign(labels, head)
    picture, anchor, row, column, label = targets[:, :5].long().T
    chosen = logits[picture, anchor, row, column]
    centre = (2 * chosen[:, :2].sigmoid() - 0.5 + torch.stack([column, row], 1)) * STRIDES[head]
    size = (2 * chosen[:, 2:4].sigmoid()) ** 2 * torch.tensor(ANCHORS[head])[anchor]
    true_centre, true_size = targets[:, 5:7], targets[:, 7:]
    low = torch.maximum(centre - size / 2, true_centre - true_size / 2)
    high = torch.minimum(centre + size / 2, true_centre + true_size / 2)
    shared = (high - low).clamp(min=0).prod(1)
    iou = shared / (size.prod(1) + true_size.prod(1) - shared)

    # Scores follow the overlap, so that suppression keeps the tightest box.
    objectness = torch.zeros_like(logits[..., 4])
    objectness[picture, anchor, row, column] = iou.detach()
    classes = functional.one_hot(label, len(CLASSES)).float()
    entropy = functional.binary_cross_entropy_with_logits
    # One 8-bit scale covers a whole head: small logits leave fine steps for the box sizes.
    excess = (logits.abs() - 4.5).clamp(min=0).square().mean()
    loss: Tensor = 3 * (1 - iou).mean() + 2 * entropy(chosen[:, 5:], classes)
    loss = loss + 8 * entropy(logits[..., 4], objectness) + 2 * excess
    return loss


def train(seed: int, steps: int) -> Detector:
    rng = random.Random(seed)
    torch.manual_seed(seed)
    model = Detector().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.012, steps, pct_start=0.1)
    pool = [training_picture(rng) for _ in range(8000)]
    for step in range(1, steps + 1):
        pictures, labels = zip(*rng.sample(pool, 16), strict=True)
        batch = torch.stack(pictures).permute(0, 3, 1, 2) / 255
        outputs = model(batch)
        loss = head_loss(outputs[0], list(labels), 0) + head_loss(outputs[1], list(labels), 1)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)
    trained: Detector = model.eval()
    return trained


def to_onnx(model: Detector) -> onnx.ModelProto:
    """Written node by node, so that layers keep their names and the file holds nothing else."""
    nodes: list[onnx.NodeProto] = []
    weights: list[onnx.TensorProto] = []
    names: dict[fx.Node, str] = {}

    def add(op: str, name: str, inputs: list[str], **attributes: object) -> str:
        node = helper.make_node(op, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        nodes.append(node)
        return name

    def stored(name: str, *parts: str) -> list[str]:
        state = model.state_dict()
        keys = [key for part in parts if (key := f"{name}.{part}") in state]
        weights.extend(numpy_helper.from_array(state[key].numpy(), key) for key in keys)
        return keys

    def add_layer(name: str, x: str) -> str:
        layer = model.get_submodule(name)
        if isinstance(layer, nn.Conv2d):
            inputs = [x, *stored(name, "weight", "bias")]
            shape = {"kernel_shape": layer.kernel_size, "strides": layer.stride}
            return add("Conv", name, inputs, pads=[*layer.padding, *layer.padding], **shape)
        if isinstance(layer, nn.BatchNorm2d):
            inputs = [x, *stored(name, "weight", "bias", "running_mean", "running_var")]
            return add("BatchNormalization", name, inputs, epsilon=layer.eps)
        if isinstance(layer, nn.SiLU):
            return add("Mul", name, [x, add("Sigmoid", f"{name}.gate", [x])])
        scales = numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32), f"{name}.scales")
        weights.append(scales)
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return add("Resize", name, [x, "", scales.name], mode="nearest", **rule)

    for node in fx.symbolic_trace(model).graph.nodes:
        inputs = [names[source] for source in node.all_input_nodes]
        if node.op == "placeholder":
            names[node] = "images"
        elif node.op == "call_module":
            names[node] = add_layer(str(node.target), inputs[0])
        elif node.target is operator.add:
            names[node] = add("Add", inputs[1].split(".")[0] + ".add", inputs)
        elif node.target is torch.cat:
            names[node] = add("Concat", "neck.concat", inputs, axis=1)

    def value(name: str, channels: int, side: int) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name, onnx.TensorProto.FLOAT, [1, channels, side, side]
        )

    heads = [
        value(f"head{stride}", len(anchors) * FIELDS, INPUT_SIZE // stride)
        for stride, anchors in zip(STRIDES, ANCHORS, strict=True)
    ]
    graph = helper.make_graph(nodes, "shapes", [value("images", 3, INPUT_SIZE)], heads, weights)
    result = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.checker.check_model(result, full_check=True)
    return result


def write_samples(folder: Path, seed: int) -> None:
    """Scenes that training never saw, each with every class, and their YOLO text labels."""
    rng = random.Random(f"samples {seed}")
    for name in ("images", "labels"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for index, (width, height) in enumerate(SAMPLE_SIZES, 1):
        boxes: list[Box] = []
        while len({box.label for box in boxes}) < len(CLASSES):
            image, boxes = draw_scene(rng, width, height, max(width, height) / INPUT_SIZE, 5)
        image.save(folder / "images" / f"shapes{index}.jpg", quality=88)
        lines = [
            f"{b.label} {b.x / width:.4f} {b.y / height:.4f} {b.w / width:.4f} {b.h / height:.4f}\n"
            for b in boxes
        ]
        (folder / "labels" / f"shapes{index}.txt").write_text("".join(lines), newline="\n")
    (folder / "names.txt").write_text("\n".join(CLASSES) + "\n", newline="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "configs" / "demo")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=4400)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    write_samples(arguments.out, arguments.seed)
    onnx.save(to_onnx(train(arguments.seed, arguments.steps)), arguments.out / "shapes.onnx")


if __name__ == "__main__":
    main()
