cmake_minimum_required(VERSION 3.25)
project(small-compiler LANGUAGES CXX)

find_package(Lowp REQUIRED)

add_executable(small-compiler small-compiler.cpp)
target_link_libraries(small-compiler PRIVATE Lowp::Pipeline Lowp::Target MLIRExecutionEngineShared)
# Upstream copies a tile into its place with a function of this library.
target_compile_definitions(small-compiler PRIVATE
                           RUNNER_UTILS="$<TARGET_FILE:mlir_c_runner_utils>")
