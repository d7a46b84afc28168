npuscope_kernels(host/pointwise.cpp host/simd.cpp)

npuscope_library(devices
  SOURCES devices.cpp
          host/convolution.cpp host/depthwise.cpp host/device.cpp host/filters.cpp host/matmul.cpp
          host/pointwise.cpp host/pool.cpp host/selection.cpp host/simd.cpp
  PUBLIC npuscope::runtime
  PRIVATE npuscope_highway)
