lowp_tablegen(LowpTileIncGen TileOps.td
  TileDialect.h.inc "-gen-dialect-decls -dialect=lowp_tile"
  TileDialect.cpp.inc "-gen-dialect-defs -dialect=lowp_tile"
  TileEnums.h.inc -gen-enum-decls
  TileEnums.cpp.inc -gen-enum-defs
  TileAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=lowp_tile"
  TileAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=lowp_tile"
  TileTypes.h.inc "-gen-typedef-decls -typedefs-dialect=lowp_tile"
  TileTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=lowp_tile"
  TileOps.h.inc -gen-op-decls
  TileOps.cpp.inc -gen-op-defs)
