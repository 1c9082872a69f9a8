add_library(lowp_compiler SHARED
  Array.cpp BuildId.cpp Cache.cpp DeviceCompile.cpp DeviceExecutor.cpp Diagnostics.cpp
  Parse.cpp Placement.cpp Program.cpp ReferenceExecutor.cpp Rules.cpp Signature.cpp Trial.cpp
  Tune.cpp)
# Its users see only C, so MLIR's flags and libraries stay private.
target_precompile_headers(lowp_compiler REUSE_FROM LowpPrecompiled)
target_link_libraries(lowp_compiler PRIVATE LowpDriver LowpReference lowp_runtime)
target_compile_definitions(lowp_compiler PRIVATE LOWP_VERSION="${PROJECT_VERSION}")
# The build id is part of the cache's keys.
target_link_options(lowp_compiler PRIVATE LINKER:--build-id=sha1 ${LOWP_NO_UNDEFINED}
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
add_dependencies(lowp_compiler lowp_sim lowp_sim_amd) # The runtime opens them.
