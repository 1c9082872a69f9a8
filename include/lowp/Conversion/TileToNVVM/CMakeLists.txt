lowp_tablegen(LowpTileToNVVMIncGen Passes.td Passes.h.inc "-gen-pass-decls -name TileToNVVM")
