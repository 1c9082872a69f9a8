# Of lowp, this shares only the PTX simulator's global memory, options and bookkeeping. Of LLVM, it uses only the
# IR, its parser and its verifier.
add_library(lowp_sim_amd SHARED
  ../DeviceState.cpp
  ../Extension.cpp
  ../GlobalMemory.cpp
  ../Options.cpp
  Access.cpp
  Banks.cpp
  Block.cpp
  Builder.cpp
  ControlFlow.cpp
  Instruction.cpp
  Instructions/Atomic.cpp
  Instructions/BitFields.cpp
  Instructions/Buffer.cpp
  Instructions/Control.cpp
  Instructions/Convert.cpp
  Instructions/CrossLane.cpp
  Instructions/Dot.cpp
  Instructions/Float.cpp
  Instructions/Functions.cpp
  Instructions/Integer.cpp
  Instructions/Lanewise.cpp
  Instructions/LoadStore.cpp
  Instructions/Vectors.cpp
  Instructions/Wmma.cpp
  Ir/Constants.cpp
  Ir/Describe.cpp
  Ir/Module.cpp
  Ir/Signature.cpp
  Ir/Translate.cpp
  Launch.cpp
  Lds.cpp
  RowAllocation.cpp
  Runtime/Modules.cpp
  Runtime/Runtime.cpp
  Runtime/Streams.cpp
  Settings.cpp
)
target_include_directories(lowp_sim_amd SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
# Its speed must not depend on the build type.
target_compile_options(lowp_sim_amd PRIVATE -O2 -fno-strict-aliasing -fno-math-errno
                                            -fvisibility-inlines-hidden -fno-semantic-interposition)
# With -Bsymbolic, calls within the library never reach a real runtime's symbols.
target_link_options(lowp_sim_amd PRIVATE LINKER:-Bsymbolic ${LOWP_NO_UNDEFINED}
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_precompile_headers(lowp_sim_amd PRIVATE <algorithm> <cmath> <deque> <map> <memory> <optional>
                          <span> <sstream> <string> <unordered_map> <vector>)
if(SKBUILD)
  # The archives' CMake targets would bring in the shared library, so they are named as files.
  foreach(part AsmParser Core BinaryFormat Remarks BitstreamReader TargetParser Support Demangle)
    target_link_libraries(lowp_sim_amd PRIVATE ${LLVM_LIBRARY_DIR}/libLLVM${part}.a)
  endforeach()
  target_link_libraries(lowp_sim_amd PRIVATE ${LOWP_STATIC_ZSTD} z)
  target_link_options(lowp_sim_amd PRIVATE LINKER:--gc-sections)
else()
  target_link_libraries(lowp_sim_amd PRIVATE LLVM)
endif()
