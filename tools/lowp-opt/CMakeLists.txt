add_executable(lowp-opt lowp-opt.cpp)
lowp_use_mlir(lowp-opt)
target_link_libraries(lowp-opt PRIVATE LowpPipeline LowpSupport LowpToolSupport)

# The plugin and its host must share one libMLIR, or their type ids differ.
add_library(LowpPlugin MODULE Plugin.cpp)
lowp_use_mlir(LowpPlugin)
target_link_libraries(LowpPlugin PRIVATE LowpPipeline)
target_link_options(LowpPlugin PRIVATE LINKER:--exclude-libs,ALL)
add_custom_command(TARGET LowpPlugin POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink libLowpPlugin.so
          ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/LowpPlugin.so)
set_source_files_properties(Plugin.cpp PROPERTIES COMPILE_DEFINITIONS
                            LOWP_VERSION="${PROJECT_VERSION}")
