# The plugin ort://. It needs only ONNX Runtime's headers, and loads the library when it is used.

set(OnnxRuntime_ROOT "" CACHE PATH "The folder with ONNX Runtime's include/ and lib/, for ort://")
set(roots ${OnnxRuntime_ROOT})
if(NOT CMAKE_CROSSCOMPILING)
  list(APPEND roots ${PROJECT_SOURCE_DIR}/build/onnxruntime)
endif()
find_path(headers onnxruntime_c_api.h HINTS ${roots} NO_CACHE
          PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session onnxruntime
                        onnxruntime/core/session)
if(NOT headers)
  message(STATUS "ort:// is not built: ONNX Runtime's headers were not found (OnnxRuntime_ROOT)")
  return()
endif()
find_library(library onnxruntime HINTS ${roots} PATH_SUFFIXES lib NO_CACHE)
# On Windows that is an import library, which cannot be loaded.
if(NOT library OR WIN32)
  set(library "")
endif()

add_library(npuscope-ort MODULE onnx_files.cpp plugin.cpp profile.cpp runtime.cpp)
npuscope_configure(npuscope-ort)
target_include_directories(npuscope-ort PRIVATE ../include ${PROJECT_SOURCE_DIR}/graph/include)
target_include_directories(npuscope-ort SYSTEM PRIVATE ${headers})
target_link_libraries(npuscope-ort PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_source_files_properties(runtime.cpp PROPERTIES COMPILE_DEFINITIONS "NPUSCOPE_ORT_FOUND=\"${library}\"")
set_target_properties(npuscope-ort PROPERTIES PREFIX "" CXX_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/npuscope)
install(TARGETS npuscope-ort LIBRARY DESTINATION lib/npuscope COMPONENT programs)
