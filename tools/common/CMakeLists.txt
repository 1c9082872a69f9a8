lowp_library(LowpToolSupport OutputFile.cpp Tool.cpp
  LINK LowpPipeline LowpSupport LowpTarget)
target_include_directories(LowpToolSupport PUBLIC .)
set_source_files_properties(Tool.cpp PROPERTIES COMPILE_DEFINITIONS
                            LOWP_VERSION="${PROJECT_VERSION}")
