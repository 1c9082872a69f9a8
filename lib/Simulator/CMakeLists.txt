# The simulator stands alone: it links neither LLVM nor any other part of lowp.
add_library(lowp_sim SHARED
  Banks.cpp
  Block.cpp
  Clocks.cpp
  Cluster.cpp
  ControlFlow.cpp
  Decoder.cpp
  DeviceState.cpp
  Driver/Contexts.cpp
  Driver/Driver.cpp
  Driver/Functions.cpp
  Driver/Memory.cpp
  Driver/Modules.cpp
  Driver/TensorMaps.cpp
  Extension.cpp
  GlobalMemory.cpp
  Hazards.cpp
  Instructions/Access.cpp
  Instructions/Arithmetic.cpp
  Instructions/AsyncCopy.cpp
  Instructions/Atomic.cpp
  Instructions/Barrier.cpp
  Instructions/Bits.cpp
  Instructions/BulkCopy.cpp
  Instructions/ClusterOps.cpp
  Instructions/Collective.cpp
  Instructions/Compare.cpp
  Instructions/Convert.cpp
  Instructions/ConvertNarrow.cpp
  Instructions/Float.cpp
  Instructions/Floats.cpp
  Instructions/Half.cpp
  Instructions/LoadStore.cpp
  Instructions/MatrixMove.cpp
  Instructions/MbarrierOps.cpp
  Instructions/Mma.cpp
  Instructions/MmaNarrow.cpp
  Instructions/Move.cpp
  Instructions/Tcgen05.cpp
  Instructions/Tcgen05Matrix.cpp
  Instructions/Tcgen05Mma.cpp
  Instructions/Tcgen05Move.cpp
  Instructions/Tcgen05Shape.cpp
  Instructions/WarpGroup.cpp
  Instructions/Wgmma.cpp
  Kernel.cpp
  Launch.cpp
  Mbarrier.cpp
  Options.cpp
  Parser.cpp
  Ptx.cpp
  SharedMemory.cpp
  SpecialRegisters.cpp
  Symbols.cpp
  TensorMemory.cpp
  Warp.cpp
)
# Its speed must not depend on the build type. Register rows are read as several
# types, hence no strict aliasing.
target_compile_options(lowp_sim PRIVATE -O2 -fno-strict-aliasing -fno-math-errno
                                        -fvisibility-inlines-hidden -fno-semantic-interposition)
# With -Bsymbolic, calls within the library never reach a real driver's symbols.
target_link_options(lowp_sim PRIVATE LINKER:-Bsymbolic ${LOWP_NO_UNDEFINED}
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_precompile_headers(lowp_sim PRIVATE <algorithm> <cmath> <deque> <map> <optional>
                          <span> <sstream> <string> <unordered_map> <vector>)
