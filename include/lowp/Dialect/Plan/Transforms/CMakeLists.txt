lowp_tablegen(LowpPlanPassesIncGen Passes.td Passes.h.inc "-gen-pass-decls -name Plan")
