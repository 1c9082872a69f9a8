lowp_library(LowpReference *.cpp
  LINK LowpDialect LowpSupport)

# These loop over whole layers. The precompiled header fixes the optimization level.
set_source_files_properties(
  Attention/Attention.cpp Attention/AttentionErrorModel.cpp Einsum/Contraction.cpp
  Einsum/ContractionOperand.cpp Einsum/Einsum.cpp Einsum/Fp8Sums.cpp Numbers.cpp
  Quantize/Quantize.cpp Quantize/Rules.cpp Tensor.cpp
  PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
