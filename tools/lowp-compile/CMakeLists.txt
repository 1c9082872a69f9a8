add_executable(lowp-compile Header.cpp lowp-compile.cpp)
lowp_use_mlir(lowp-compile)
target_link_libraries(lowp-compile PRIVATE LowpToolSupport)
