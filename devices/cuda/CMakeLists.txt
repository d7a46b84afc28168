# cuda:// is always built. nvcc only adds its kernels, as PTX that the driver compiles when it loads.
option(NPUSCOPE_CUDA "Compile the kernels of cuda://, if nvcc is found" ON)
set(NPUSCOPE_CUDA_ARCH 75 CACHE STRING "The oldest compute capability that cuda:// runs on")

# A fused multiply-add rounds once, not twice: results would differ from the host simulator's.
set(flags -ptx -std=c++17 -arch=compute_${NPUSCOPE_CUDA_ARCH} -fmad=false -I${PROJECT_SOURCE_DIR})
set(ptx "")
if(NPUSCOPE_CUDA AND NOT NPUSCOPE_STATIC AND NOT CMAKE_CROSSCOMPILING)
  find_program(NPUSCOPE_NVCC nvcc PATHS /usr/local/cuda/bin)
  if(NPUSCOPE_NVCC AND NOT NPUSCOPE_NVCC_TRIED STREQUAL "${NPUSCOPE_NVCC};${flags}")
    # An nvcc that is too old, or refuses this machine's compiler, must not break the build.
    file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/trial.cu "__global__ void f(const __grid_constant__ int) {}\n")
    execute_process(COMMAND ${NPUSCOPE_NVCC} ${flags} trial.cu WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                    RESULT_VARIABLE failed OUTPUT_VARIABLE said ERROR_VARIABLE said)
    if(failed)
      message(WARNING "cuda:// is built without kernels, since ${NPUSCOPE_NVCC} fails:\n${said}")
    else()
      set(NPUSCOPE_NVCC_TRIED "${NPUSCOPE_NVCC};${flags}" CACHE INTERNAL "")
    endif()
  endif()
  if(NPUSCOPE_NVCC AND NPUSCOPE_NVCC_TRIED STREQUAL "${NPUSCOPE_NVCC};${flags}")
    set(ptx ${CMAKE_CURRENT_BINARY_DIR}/kernels.ptx)
    npuscope_sources(kernels kernels/*)
    add_custom_command(OUTPUT ${ptx}
      COMMAND ${NPUSCOPE_NVCC} ${flags} ${CMAKE_CURRENT_SOURCE_DIR}/kernels/entries.cu -o ${ptx}
      DEPENDS ${kernels})
  endif()
endif()
set(NPUSCOPE_CUDA_PTX "${ptx}" CACHE INTERNAL "")

add_custom_command(OUTPUT kernels_ptx.cpp
  COMMAND ${CMAKE_COMMAND} -DPTX=${ptx} -DOUT=kernels_ptx.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${ptx} embed.cmake)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/kernels_ptx.cpp PROPERTIES
                            COMPILE_OPTIONS -Wno-overlength-strings)
if(NPUSCOPE_STATIC)
  set_source_files_properties(driver.cpp PROPERTIES COMPILE_DEFINITIONS NPUSCOPE_NO_DLOPEN)
endif()

npuscope_sources(sources *.cpp)
add_library(npuscope_cuda_objects OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/kernels_ptx.cpp)
npuscope_configure(npuscope_cuda_objects)
target_link_libraries(npuscope_cuda_objects PRIVATE npuscope::runtime)
target_sources(npuscope_devices PRIVATE $<TARGET_OBJECTS:npuscope_cuda_objects>)
target_link_libraries(npuscope_devices PRIVATE ${CMAKE_DL_LIBS})
