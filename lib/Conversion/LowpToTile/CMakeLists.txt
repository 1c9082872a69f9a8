lowp_library(LowpToTile
  Blocks.cpp
  Buffer.cpp
  Elementwise.cpp
  FunctionLowering.cpp
  LowpToTile.cpp
  Map.cpp
  Matmul/Kernel.cpp
  Matmul/MainLoop.cpp
  Matmul/Matmul.cpp
  Matmul/Operand.cpp
  Matmul/Pack.cpp
  Matmul/PackedWeights.cpp
  Matmul/Tiling.cpp
  Matmul/Weights.cpp
  Quantize.cpp
  Reshape.cpp
  Views.cpp
  GENERATED LowpToTileIncGen
  LINK LowpHostDialect LowpPlanDialect LowpTileDialect)
