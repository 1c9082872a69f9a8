lowp_library(LowpSupport Limits.cpp Npy.cpp Parse.cpp Source.cpp Tuning.cpp)
