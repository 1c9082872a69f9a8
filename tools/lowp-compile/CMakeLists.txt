add_executable(lowp-compile lowp-compile.cpp)
lowp_use_mlir(lowp-compile)
target_link_libraries(lowp-compile PRIVATE LowpToolSupport)
