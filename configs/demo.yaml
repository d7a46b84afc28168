# The demo: a small YOLOv5-style detector of circles, squares and triangles. tools/train_demo.py
# made the network, the pictures and their labels.
imodel:
  file: demo/shapes.onnx
  stage: g
  bits: 8
  device: host://
  calibrate: demo/images
  save: true

dataset:
  dir: demo/images
  names: demo/names.txt
  res: logs/demo

preprocess:
  resize: letterbox
  color: rgb
  mean: 0
  std: 255

param:
  task: detect
  head: yolov5
  conf: 0.4
  iou_thresh: 0.45
  number_of_class: 3
  anchors:
    - [[22, 22], [34, 34]]
    - [[48, 48], [68, 68]]
