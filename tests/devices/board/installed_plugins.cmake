# Installs the build in BUILD, builds the installed example plugins against it, and checks them.

set(folder ${BUILD}/tests/installed_plugins)
file(REMOVE_RECURSE ${folder})
macro(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endmacro()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${folder}/prefix)
set(example ${folder}/prefix/share/npuscope/examples/plugin)
run(${CMAKE_COMMAND} -S ${example} -B ${folder}/build -G "${GENERATOR}" -DCMAKE_BUILD_TYPE=Release
    -DCMAKE_PREFIX_PATH=${folder}/prefix)
run(${CMAKE_COMMAND} --build ${folder}/build)

# One is found by the variable, and the other where it is installed.
set(check ${folder}/prefix/bin/npuscope devices --check)
run(${CMAKE_COMMAND} -E env NPUSCOPE_PLUGIN_PATH=${folder}/build ${check} example-ops://)
run(${CMAKE_COMMAND} --install ${folder}/build --prefix ${folder}/prefix)
run(${check} example-model:// --model ${example}/edges.filters)
file(REMOVE_RECURSE ${folder})
