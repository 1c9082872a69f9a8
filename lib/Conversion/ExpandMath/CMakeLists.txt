lowp_library(LowpExpandMath ExpandMath.cpp)
