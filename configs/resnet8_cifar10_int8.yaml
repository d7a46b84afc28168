# MLPerf Tiny's ResNet-8 for CIFAR-10. It arrives quantized (QDQ), and keeps its scales.
# The classes are airplane, automobile, bird, cat, deer, dog, frog, horse, ship and truck.
#
# Get this file from GitHub, and put it beside this config or in the working directory:
#   resnet8_cifar10_int8.onnx
#     repository mlcommons/tiny_results_v1.3
#     file closed/kai_jiang/code/ic/K1_BOARD_V1.0/models/resnet.onnx
#
#   npuscope run configs/resnet8_cifar10_int8.yaml --input picture.png
imodel:
  file: resnet8_cifar10_int8.onnx

dataset:
  res: logs/resnet8_cifar10_int8

preprocess:
  resize: stretch
  color: rgb
  mean: 0
  std: 1

param:
  task: classify
  top_k: 3
