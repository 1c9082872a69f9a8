add_executable(lowp-lsp-server lowp-lsp-server.cpp)
lowp_use_mlir(lowp-lsp-server)
target_link_libraries(lowp-lsp-server PRIVATE LowpPipeline)
