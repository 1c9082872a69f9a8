lowp_library(LowpPlanDialect
  IR/PlanDialect.cpp
  GENERATED LowpPlanIncGen
  LINK LowpDialect)
