lowp_library(LowpExpandMath ExpandMath.cpp Functions.cpp LINK LowpTileDialect)
