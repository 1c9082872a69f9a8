lowp_library(LowpDialect
  IR/Bytecode.cpp
  IR/Equation.cpp
  IR/LowpDialect.cpp
  IR/LowpOps.cpp
  IR/LowpTypes.cpp
  GENERATED LowpDialectIncGen)
