lowp_library(LowpReference
  Check.cpp
  Einsum.cpp
  EinsumErrorModel.cpp
  Intervals.cpp
  Program.cpp
  Quantize.cpp
  RandomInputs.cpp
  Sampler.cpp
  ScalarOps.cpp
  Signature.cpp
  Tensor.cpp
  LINK LowpDialect LowpSupport)

# These loop over whole layers. The precompiled header fixes the optimization level.
set_source_files_properties(Einsum.cpp Quantize.cpp Tensor.cpp PROPERTIES
                            COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
