lowp_library(LowpTileToNVVM
  Decode.cpp
  GlobalMemory.cpp
  Registers.cpp
  ScalarsToLLVM.cpp
  SharedMemory.cpp
  Thread.cpp
  TileToNVVM.cpp
  GENERATED LowpTileToNVVMIncGen
  LINK LowpTileDialect)
