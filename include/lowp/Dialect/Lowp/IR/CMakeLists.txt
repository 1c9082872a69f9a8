lowp_tablegen(LowpDialectIncGen LowpOps.td
  LowpDialect.h.inc "-gen-dialect-decls -dialect=lowp"
  LowpDialect.cpp.inc "-gen-dialect-defs -dialect=lowp"
  LowpEnums.h.inc "-gen-enum-decls"
  LowpEnums.cpp.inc "-gen-enum-defs"
  LowpAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=lowp"
  LowpAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=lowp"
  LowpTypes.h.inc "-gen-typedef-decls -typedefs-dialect=lowp"
  LowpTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=lowp"
  LowpOps.h.inc "-gen-op-decls"
  LowpOps.cpp.inc "-gen-op-defs")
