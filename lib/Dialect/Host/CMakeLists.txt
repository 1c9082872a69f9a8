lowp_library(LowpHostDialect IR/HostDialect.cpp GENERATED LowpHostIncGen)
