lowp_library(LowpTarget *.cpp LINK LowpHostTransforms)
