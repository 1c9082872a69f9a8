# The extension module. In a build folder it lies alone in python/lowp, which
# scripts/build puts on the path beside the sources.

if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# Of jaxlib, only the headers of XLA's foreign function interface are used.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(*u.find_spec('jaxlib').submodule_search_locations)"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

nanobind_add_module(lowp_python NB_DOMAIN lowp NB_SUPPRESS_WARNINGS
                    DLPack.cpp Loaded.cpp Native.cpp Repeat.cpp Xla.cpp)
target_include_directories(lowp_python SYSTEM PRIVATE ${jaxlib}/include)
target_link_libraries(lowp_python PRIVATE lowp_compiler lowp_runtime)
set_target_properties(lowp_python PROPERTIES OUTPUT_NAME _native
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/lowp)

if(SKBUILD)
  set(shipped lowp_python lowp_compiler lowp_runtime lowp_sim lowp_sim_amd)
  set_target_properties(${shipped} PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS ${shipped} LIBRARY DESTINATION lowp)
endif()
