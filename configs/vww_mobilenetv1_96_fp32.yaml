# MLPerf Tiny's MobileNetV1 for Visual Wake Words. Class 1 means that a person is in the picture.
#
# Get this file from GitHub, and put it beside this config or in the working directory:
#   vww_mobilenetv1_96_fp32.onnx
#     repository mlcommons/tiny_results_v1.3
#     file closed/kai_jiang/code/vww/VCU128/models/vww_96_float.onnx
#
#   npuscope run configs/vww_mobilenetv1_96_fp32.yaml --input picture.png
imodel:
  file: vww_mobilenetv1_96_fp32.onnx

dataset:
  res: logs/vww_mobilenetv1_96_fp32

preprocess:
  resize: stretch
  color: rgb
  mean: 0
  std: 255

param:
  task: classify
