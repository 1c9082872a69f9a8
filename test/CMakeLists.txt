# Three kinds of test live here: .mlir and .test files run under lit
# (`lit build/test`), GoogleTest programs under ctest, and test_*.py under pytest.

configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

find_package(GTest REQUIRED)

# lowp_unit_test(<name> <sources>... [NO_MLIR] [LINK <libraries>...])
# Builds test/bin/<name> and registers it with ctest.
function(lowp_unit_test name)
  cmake_parse_arguments(ARG "NO_MLIR" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  if(NOT ARG_NO_MLIR)
    lowp_use_mlir(${name})
  endif()
  target_link_libraries(${name} PRIVATE ${ARG_LINK} GTest::gmock GTest::gtest_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                           ${PROJECT_BINARY_DIR}/test/bin)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

lowp_unit_test(LayoutTest Dialect/Tile/LayoutTest.cpp LINK LowpTileDialect)
lowp_unit_test(CheckTest Reference/AttentionCheckTest.cpp Reference/CheckTest.cpp
               Reference/EinsumCheckTest.cpp Reference/Fp8CheckTest.cpp
               Reference/ReductionCheckTest.cpp
               LINK LowpReference)
lowp_unit_test(BuildersTest Dialect/Lowp/BuildersTest.cpp LINK LowpPlanDialect)
lowp_unit_test(PromotionTest Dialect/Lowp/PromotionTest.cpp LINK LowpDialect)
target_compile_definitions(PromotionTest PRIVATE LOWP_ROOT="${PROJECT_SOURCE_DIR}")
lowp_unit_test(SearchTest Driver/SearchTest.cpp LINK LowpDriver)
target_compile_definitions(SearchTest PRIVATE LOWP_ROOT="${PROJECT_SOURCE_DIR}")

if(LOWP_SANITIZE) # pytest builds this program against the usual library.
  add_executable(c-client CAPI/Inputs/client.c)
  target_link_libraries(c-client PRIVATE lowp_compiler)
  set_target_properties(c-client PROPERTIES LINKER_LANGUAGE CXX)
  add_test(NAME c-client COMMAND sh -c "rm -rf cache && $<TARGET_FILE:c-client> cache")
endif()

add_subdirectory(Fuzz)
