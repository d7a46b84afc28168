# ShuffleNet V2 for ImageNet. It arrives quantized (QLinear ops), and keeps its scales.
#
# Get these files from GitHub, and put them beside this config or in the working directory:
#   shufflenet_v2_int8_qop.onnx
#     repository onnx/models
#     file vision/classification/shufflenet/model/shufflenet-v2-12-int8.onnx
#   imagenet_synset.txt
#     repository onnx/models
#     file validated/vision/classification/synset.txt
#
#   npuscope run configs/shufflenet_v2_int8_qop.yaml --input picture.png
imodel:
  file: shufflenet_v2_int8_qop.onnx

dataset:
  names: imagenet_synset.txt
  res: logs/shufflenet_v2_int8_qop

preprocess:
  resize: center_crop
  short_side: 256
  color: rgb
  mean: [123.675, 116.28, 103.53]
  std: [58.395, 57.12, 57.375]

param:
  task: classify
  top_k: 5
