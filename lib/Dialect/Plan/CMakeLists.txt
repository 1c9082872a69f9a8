lowp_library(LowpPlanDialect
  IR/PlanDialect.cpp
  IR/Schedule.cpp
  GENERATED LowpPlanIncGen LowpScheduleIncGen
  LINK LowpDialect)

lowp_library(LowpPlanTransforms
  Transforms/ChooseSchedule.cpp
  Transforms/CostModel.cpp
  Transforms/EinsumToMatmul.cpp
  Transforms/Fuse.cpp
  Transforms/InlineCalls.cpp
  GENERATED LowpPlanPassesIncGen
  LINK LowpPlanDialect LowpTileDialect)
