//===- PlanBase.td - The plan dialect ----------------------*- tablegen -*-===//

#ifndef LOWP_PLAN_BASE
#define LOWP_PLAN_BASE

include "mlir/IR/OpBase.td"

def Plan_Dialect : Dialect {
  let name = "lowp_plan";
  let cppNamespace = "::lowp::plan";
  let summary = "One op for each kernel, still on whole tensors (internal)";
  let description = [{
    An op of this dialect is a contraction together with all that was fused into
    it. The scheduler writes its choice on the op as `lowp.schedule`.
  }];
  let dependentDialects = ["::lowp::LowpDialect"];
  let useDefaultAttributePrinterParser = 1;
  let extraClassDeclaration = "void registerAttributes();";
}

#endif // LOWP_PLAN_BASE
