cmake_minimum_required(VERSION 3.25)
project(call-layer LANGUAGES C)

# A machine that only runs the program needs Runtime alone.
find_package(Lowp REQUIRED COMPONENTS Runtime Tools)

set(library ${PROJECT_BINARY_DIR}/liblayer.so)
add_custom_command(
  OUTPUT ${library} liblayer.h
  COMMAND Lowp::lowp-compile ${PROJECT_SOURCE_DIR}/layer.mlir --target sm_80,sm_90a
          --emit so -o ${library}
  DEPENDS layer.mlir)

add_executable(call-layer main.c liblayer.h)
target_include_directories(call-layer PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(call-layer PRIVATE Lowp::Runtime ${library})
