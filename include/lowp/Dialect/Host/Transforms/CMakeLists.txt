lowp_tablegen(LowpHostPassIncGen Passes.td
  Passes.h.inc "-gen-pass-decls -name Host")
