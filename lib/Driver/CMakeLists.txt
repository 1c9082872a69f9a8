lowp_library(LowpDriver Explain.cpp Search.cpp Steps.cpp LINK LowpPipeline LowpSupport LowpTarget)
