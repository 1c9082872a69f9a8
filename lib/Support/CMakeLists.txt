lowp_library(LowpSupport Limits.cpp Npy.cpp Source.cpp Tuning.cpp)
