lowp_library(LowpToTile
  Blocks.cpp
  Buffer.cpp
  Elementwise.cpp
  FunctionLowering.cpp
  LowpToTile.cpp
  Map.cpp
  Matmul.cpp
  MatmulKernel.cpp
  MatmulLayouts.cpp
  MatmulLoop.cpp
  PackWeights.cpp
  Quantize.cpp
  Views.cpp
  GENERATED LowpToTileIncGen
  LINK LowpHostDialect LowpPlanDialect LowpTileDialect)
