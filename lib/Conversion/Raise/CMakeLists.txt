lowp_library(LowpRaise *.cpp LINK LowpDialect LowpTransforms)
