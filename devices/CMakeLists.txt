find_package(Boost 1.74 REQUIRED CONFIG)
find_package(Sodium REQUIRED)

npuscope_sources(loops host/*_loops.cpp)
npuscope_kernels(${loops} host/filters.cpp host/fpga.cpp host/pointwise.cpp host/resampling.cpp
                 host/table.cpp host/winograd.cpp)
# The same products with VNNI, which older versions of Highway leave out unless they are asked.
set_source_files_properties(host/product_loops.cpp host/winograd_loops.cpp PROPERTIES
                            COMPILE_DEFINITIONS HWY_WANT_AVX3_DL)

npuscope_sources(sources *.cpp axi/*.cpp axi/emulator/*.cpp host/*.cpp plugin/*.cpp socket/*.cpp
                 ort/onnx_files.cpp)
npuscope_library(devices
  SOURCES ${sources}
  PUBLIC npuscope::runtime
  PRIVATE npuscope_highway Boost::boost Sodium::sodium Threads::Threads
          $<$<PLATFORM_ID:Windows>:ws2_32> $<$<PLATFORM_ID:Windows>:mswsock>)

add_subdirectory(cuda)

option(NPUSCOPE_PLUGINS "Load device plugins at run time" ON)
if(NPUSCOPE_PLUGINS AND NOT NPUSCOPE_STATIC)
  target_link_libraries(npuscope_devices PRIVATE ${CMAKE_DL_LIBS})
  add_subdirectory(ort)
else()
  set_source_files_properties(plugin/library.cpp PROPERTIES COMPILE_DEFINITIONS NPUSCOPE_NO_PLUGINS)
endif()
