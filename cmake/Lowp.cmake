# Helpers shared by every directory of the build.

find_program(LOWP_TBLGEN mlir-tblgen REQUIRED HINTS ${LLVM_TOOLS_BINARY_DIR})

# lowp_tablegen(<target> <file.td> <output> "<flags>" [<output> "<flags>"]...)
# An output keeps its timestamp when its text is unchanged.
function(lowp_tablegen target source)
  set(outputs)
  set(pairs ${ARGN})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  while(pairs)
    list(POP_FRONT pairs name flags)
    separate_arguments(flags UNIX_COMMAND "${flags}")
    set(output ${CMAKE_CURRENT_BINARY_DIR}/${name})
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${LOWP_TBLGEN} ${flags} ${includes} -I${PROJECT_SOURCE_DIR}/include
              ${CMAKE_CURRENT_SOURCE_DIR}/${source} --write-if-changed
              -o ${output} -d ${output}.d
      DEPENDS ${source}
      DEPFILE ${output}.d
      VERBATIM)
    list(APPEND outputs ${output})
  endwhile()
  add_custom_target(${target} DEPENDS ${outputs})
endfunction()

# The flags and shared libraries of code that includes MLIR's headers.
add_library(LowpUsesMLIR INTERFACE)
target_include_directories(LowpUsesMLIR SYSTEM INTERFACE
  "$<BUILD_INTERFACE:${LLVM_INCLUDE_DIRS};${MLIR_INCLUDE_DIRS}>")
target_compile_options(LowpUsesMLIR INTERFACE
  "$<BUILD_INTERFACE:-fno-exceptions;SHELL:-Xclang -fno-pch-timestamp>")
target_compile_features(LowpUsesMLIR INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
if(SKBUILD)
  # A wheel has its own LLVM, hidden inside one library, where it cannot meet Triton's or JAX's.
  # The archives' CMake targets would bring in the shared libraries, so they are named as files.
  file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
  find_library(LOWP_STATIC_ZSTD libzstd.a REQUIRED)
  target_link_libraries(LowpUsesMLIR INTERFACE ${archives} ${LOWP_STATIC_ZSTD} z)
  target_link_options(LowpUsesMLIR INTERFACE LINKER:--gc-sections)
else()
  target_link_libraries(LowpUsesMLIR INTERFACE MLIR LLVM)
endif()

# Parsing MLIR's headers is most of the cost of a build, so it happens once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(LowpPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(LowpPrecompiled PRIVATE LowpUsesMLIR)
target_precompile_headers(LowpPrecompiled PRIVATE
                          ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)

# lowp_use_mlir(<target>): links MLIR and reuses the precompiled header.
function(lowp_use_mlir target)
  target_link_libraries(${target} PUBLIC LowpUsesMLIR)
  target_precompile_headers(${target} REUSE_FROM LowpPrecompiled)
endfunction()

# lowp_library(<name> <sources>... [GENERATED <targets>...] [LINK <libraries>...])
# A source may be a pattern, which also matches in subfolders.
function(lowp_library name)
  cmake_parse_arguments(ARG "" "" "GENERATED;LINK" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${ARG_UNPARSED_ARGUMENTS})
  add_library(${name} STATIC ${sources})
  lowp_use_mlir(${name})
  set_property(GLOBAL APPEND PROPERTY LOWP_LIBRARIES ${name})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
  if(ARG_GENERATED)
    add_dependencies(${name} ${ARG_GENERATED})
  endif()
endfunction()
