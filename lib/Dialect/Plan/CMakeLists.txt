lowp_library(LowpPlanDialect IR/*.cpp
  GENERATED LowpPlanIncGen LowpScheduleIncGen LowpGroupingIncGen
  LINK LowpDialect LowpTileDialect)

lowp_library(LowpPlanTransforms Transforms/*.cpp
  GENERATED LowpPlanPassesIncGen
  LINK LowpPlanDialect LowpSupport LowpTileDialect LowpTransforms)
