//===- Passes.td - Passes that plan kernels ----------------*- tablegen -*-===//

#ifndef LOWP_PLAN_PASSES
#define LOWP_PLAN_PASSES

include "mlir/Pass/PassBase.td"

def InlineCallsPass : Pass<"lowp-inline-calls", "::mlir::ModuleOp"> {
  let summary = "Inlines every call, and leaves only the public functions";
  let description = [{
    Recursion is an error, and so are calls that add more than 200000 ops to one
    function.
  }];
}

def RowSumsPass : Pass<"lowp-row-sums", "::mlir::ModuleOp"> {
  let summary = "Turns the einsum in a norm into a linalg reduction";
  let description = [{
    That is an einsum such as "mk,mk->m" or "mk->m" of one tensor of floats, which
    an elementwise op reads too. `--lowp-fuse-producers` can then take it.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
                           "::mlir::tensor::TensorDialect"];
}

def EinsumToMatmulPass : Pass<"lowp-einsum-to-matmul", "::mlir::ModuleOp"> {
  let summary = "Turns each einsum into matmuls and general contractions";
  let description = [{
    Cuts a `lowp.einsum` into the steps that take the fewest multiplications. A
    step becomes a `lowp_plan.matmul` where tensor cores can take its operands
    exactly, and otherwise a `lowp_plan.contract`. Remarks give the order, and
    say why a matrix product gets no tensor cores. Dynamic sizes that must agree
    get a `lowp_plan.require_equal`.
  }];
  let options = [Option<"cpu", "cpu", "bool", "false",
                        "Plan for a CPU, whose matmul also takes an f32 x">];
  let dependentDialects = ["::lowp::plan::PlanDialect", "::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
}

def FusePass : Pass<"lowp-fuse", "::mlir::ModuleOp"> {
  let summary = "Joins elementwise ops to each other and to the matmul before them";
  let description = [{
    Rewrites elementwise `arith`, `math` and `linalg` ops on tensors as
    `linalg.generic`, joins chains of them, and moves them into the epilogue of
    the matmul that they consume. Two products of one x that an epilogue joins
    become one matmul. A quantize or an amax of a matmul's result is marked
    `lowp_plan.fused`, and that matmul's kernel computes it. Every rounding
    stays, and a remark says why an op was left out.
  }];
  let dependentDialects = ["::lowp::plan::PlanDialect", "::mlir::arith::ArithDialect",
                           "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
                           "::mlir::tensor::TensorDialect"];
}

def FuseProducersPass : Pass<"lowp-fuse-producers", "::mlir::ModuleOp"> {
  let summary = "Groups a quantize with the elementwise ops and row reductions before it";
  let description = [{
    Takes the `linalg.generic` ops that `--lowp-fuse` leaves. The ops of one
    kernel become consecutive, and get the same `lowp_plan.group`. A group ends
    in a quantize, or in an elementwise op if it holds a reduction. A remark says
    why a producer stays outside.

    First, generics read past reshapes that only add or drop axes of size 1.
  }];
  let dependentDialects = ["::lowp::plan::PlanDialect", "::mlir::arith::ArithDialect",
                           "::mlir::linalg::LinalgDialect", "::mlir::tensor::TensorDialect"];
}

def SchedulePass : Pass<"lowp-schedule", "::mlir::ModuleOp"> {
  let summary = "Chooses tiles, warps, stages and an instruction for each matmul";
  let description = [{
    Writes the choice as `lowp.schedule`. A dynamic M gets a list, which the host
    switches on. A schedule that is already there is checked and completed.
  }];
  let options = [Option<"target", "target", "std::string", "", "The target to plan for">,
                 Option<"tuning", "tuning", "std::string", "", "A file from `lowp tune`">];
}

#endif // LOWP_PLAN_PASSES
