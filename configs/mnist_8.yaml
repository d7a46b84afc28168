# Handwritten digits, light on dark: the ONNX Model Zoo's MNIST network. A class is its digit.
#
# Get this file from GitHub, and put it beside this config or in the working directory:
#   mnist_8.onnx
#     repository fastmachinelearning/qonnx
#     file src/qonnx/data/onnx/mnist-conv/model.onnx
#
#   npuscope run configs/mnist_8.yaml --input picture.png
imodel:
  file: mnist_8.onnx

dataset:
  res: logs/mnist_8

preprocess:
  resize: stretch
  color: gray
  mean: 0
  std: 255

param:
  task: classify
  top_k: 3
