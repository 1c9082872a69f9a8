lowp_tablegen(LowpToTileIncGen Passes.td Passes.h.inc "-gen-pass-decls -name LowpToTile")
