lowp_library(LowpSupport Npy.cpp Source.cpp Tuning.cpp)
