lowp_tablegen(LowpTilePassesIncGen Passes.td Passes.h.inc "-gen-pass-decls -name Tile")
