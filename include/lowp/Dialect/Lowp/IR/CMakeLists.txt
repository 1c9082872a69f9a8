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

# build/docs/ops.md, which a test compares with docs/ops.md.
lowp_tablegen(LowpDialectDocGen LowpOps.td LowpDialect.md "-gen-dialect-doc -dialect=lowp")
add_custom_command(
  OUTPUT ${PROJECT_BINARY_DIR}/docs/ops.md
  COMMAND sed -E [[/^(\[TOC\]|Traits:|Interfaces:|Effects:)/d; s/ \(::lowp::.*\)$//]]
          LowpDialect.md | cat -s > ${PROJECT_BINARY_DIR}/docs/ops.md
  DEPENDS LowpDialectDocGen ${CMAKE_CURRENT_BINARY_DIR}/LowpDialect.md
  VERBATIM)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/docs)
add_custom_target(lowp-docs ALL DEPENDS ${PROJECT_BINARY_DIR}/docs/ops.md)
