lowp_library(LowpTileToVector *.cpp LINK LowpTileDialect)
