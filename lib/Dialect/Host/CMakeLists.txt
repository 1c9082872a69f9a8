lowp_library(LowpHostDialect IR/HostDialect.cpp GENERATED LowpHostIncGen)
lowp_library(LowpHostTransforms Transforms/*.cpp
  GENERATED LowpHostPassIncGen LINK LowpHostDialect)
