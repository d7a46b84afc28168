# cmake -DPTX=FILE -DOUT=FILE.cpp -P embed.cmake writes kernels_ptx(). PTX may be empty.
set(text "")
if(PTX)
  file(READ ${PTX} text)
endif()
file(WRITE ${OUT} "#include <string_view>
namespace npuscope::cuda {
static const char text[] = R\"ptx(${text})ptx\";
std::string_view kernels_ptx() { return {text, sizeof(text) - 1}; }
}
")
