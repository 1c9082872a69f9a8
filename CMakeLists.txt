cmake_minimum_required(VERSION 3.25)
project(lowp VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

# -fPIC goes on programs too, so that they can share the precompiled header.
# Contraction is off because quantization is defined one rounding at a time.
add_compile_options(-fPIC -ffp-contract=off -Wall -Wextra -Wno-unused-parameter
                    -Wno-missing-field-initializers)
option(LOWP_SANITIZE "Build with ASan, UBSan and libFuzzer's counters" OFF)
if(LOWP_SANITIZE)
  # MLIR's shared library has no sanitizer, and leaves out the types that `vptr` would need.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -fsanitize=fuzzer-no-link -gline-tables-only)
  add_link_options(${sanitizers})
else()
  set(LOWP_NO_UNDEFINED LINKER:--no-undefined) # The sanitizers' symbols are the program's.
endif()
include_directories(include)
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include)
include(Lowp)

add_subdirectory(include/lowp)
add_subdirectory(lib)
if(NOT LOWP_SANITIZE) # The interpreter would need the sanitizers' runtime.
  add_subdirectory(python)
endif()
if(NOT SKBUILD) # A wheel has only the package.
  add_subdirectory(tools)
  include(Install)
  enable_testing()
  add_subdirectory(test)
endif()
