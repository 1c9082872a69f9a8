# With LOWP_SANITIZE these are libFuzzer's programs. Otherwise they only replay files.
function(lowp_fuzzer name source)
  add_executable(fuzz-${name} ${source})
  target_link_libraries(fuzz-${name} PRIVATE ${ARGN})
  if(LOWP_SANITIZE)
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(fuzz-${name} PRIVATE Replay.cpp)
  endif()
  set_target_properties(fuzz-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                ${PROJECT_BINARY_DIR}/test/bin)
endfunction()

lowp_fuzzer(equations Equations.cpp LowpDialect)
lowp_fuzzer(npy Npy.cpp LowpSupport)
lowp_fuzzer(tuning Tuning.cpp LowpSupport)
lowp_fuzzer(types Types.cpp LowpDialect LowpSupport)
foreach(name equations npy tuning types)
  lowp_use_mlir(fuzz-${name})
endforeach()

# The simulator exports only the driver's functions.
lowp_fuzzer(ptx Ptx.cpp $<TARGET_OBJECTS:lowp_sim>)
add_dependencies(fuzz-ptx lowp_sim)
target_include_directories(fuzz-ptx PRIVATE ${PROJECT_SOURCE_DIR}/lib/Simulator)
