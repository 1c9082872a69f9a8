add_executable(lowp-opt lowp-opt.cpp)
lowp_use_mlir(lowp-opt)
target_link_libraries(lowp-opt PRIVATE LowpPipeline LowpSupport LowpToolSupport)

# The plugin and its host must share one libMLIR, or their type ids differ.
add_library(LowpPlugin MODULE Plugin.cpp)
lowp_use_mlir(LowpPlugin)
target_link_libraries(LowpPlugin PRIVATE LowpPipeline)
target_link_options(LowpPlugin PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(LowpPlugin PROPERTIES PREFIX "")
set_source_files_properties(Plugin.cpp PROPERTIES COMPILE_DEFINITIONS
                            LOWP_VERSION="${PROJECT_VERSION}")
