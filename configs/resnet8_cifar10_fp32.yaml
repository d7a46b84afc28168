# MLPerf Tiny's ResNet-8 for CIFAR-10, in float.
# The classes are airplane, automobile, bird, cat, deer, dog, frog, horse, ship and truck.
#
# Get this file from GitHub, and put it beside this config or in the working directory:
#   resnet8_cifar10_fp32.onnx
#     repository mlcommons/tiny_results_v1.2
#     file closed/kai_jiang/code/ic/LC236R5E176_BOARD_V2.0/models/pretrainedResnet.onnx
#
#   npuscope run configs/resnet8_cifar10_fp32.yaml --input picture.png
imodel:
  file: resnet8_cifar10_fp32.onnx

dataset:
  res: logs/resnet8_cifar10_fp32

preprocess:
  resize: stretch
  color: rgb
  mean: 0
  std: 1

param:
  task: classify
  top_k: 3
