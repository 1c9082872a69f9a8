lowp_tablegen(LowpHostIncGen HostDialect.td
  HostDialect.h.inc "-gen-dialect-decls -dialect=lowp_host"
  HostDialect.cpp.inc "-gen-dialect-defs -dialect=lowp_host"
  HostEnums.h.inc "-gen-enum-decls"
  HostEnums.cpp.inc "-gen-enum-defs"
  HostAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=lowp_host"
  HostAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=lowp_host"
  HostOps.h.inc "-gen-op-decls"
  HostOps.cpp.inc "-gen-op-defs")
