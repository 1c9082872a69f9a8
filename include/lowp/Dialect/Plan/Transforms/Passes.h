//===- Passes.h - Passes that plan kernels ----------------------*- C++ -*-===//

#ifndef LOWP_DIALECT_PLAN_TRANSFORMS_PASSES_H
#define LOWP_DIALECT_PLAN_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace lowp::plan {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "lowp/Dialect/Plan/Transforms/Passes.h.inc"

} // namespace lowp::plan

#endif // LOWP_DIALECT_PLAN_TRANSFORMS_PASSES_H
