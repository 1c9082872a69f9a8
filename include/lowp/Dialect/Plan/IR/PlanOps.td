//===- PlanOps.td - Ops of the plan dialect ----------------*- tablegen -*-===//

#ifndef LOWP_PLAN_OPS
#define LOWP_PLAN_OPS

include "lowp/Dialect/Lowp/IR/LowpTypes.td"
include "lowp/Dialect/Plan/IR/PlanBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Plan_MatmulOp : Op<Plan_Dialect, "matmul", [Pure, IsolatedFromAbove]> {
  let summary = "A batched matrix product and its elementwise epilogue";
  let description = [{
    `sum[batch, m, n]` is the sum over k of `x[batch, m, k] * w[batch, n, k]`, as
    `lowp.einsum` defines it. The three lists after a tensor say which of its
    axes play those roles, outermost first. Lists of one role pair up in order,
    and each axis is in one list. `k` has one axis, and the others any number.
    An operand's `m` or `n` may begin with axes of size 1 that the result lacks.

    The region turns one f32 sum, and one element of each epilogue input, into
    one element of the result. It begins by rounding the sum to the type that the
    einsum had. Map i takes the result's coordinates to those of input i, each
    of which is a coordinate of the result or the constant 0.

    ```text
    %y = lowp_plan.matmul %x [] [0] [1], %w [] [0] [1] -> [] [0] [1]
        epilogue(%bias) [affine_map<(m, n) -> (n)>]
        : (tensor<?x64xf16>, !int4, tensor<32xf16>) -> tensor<?x32xf16> {
    ^bb0(%sum: f32, %b: f16):
      %rounded = arith.truncf %sum : f32 to f16
      %biased = arith.addf %rounded, %b : f16
      lowp_plan.yield %biased : f16
    }
    ```
  }];
  let arguments = (ins
    AnyRankedTensor:$x,
    AnyTypeOf<[AnyRankedTensor, Lowp_QTensorType]>:$w,
    Variadic<AnyRankedTensor>:$epilogue_inputs,
    DenseI64ArrayAttr:$x_batch, DenseI64ArrayAttr:$x_m, DenseI64ArrayAttr:$x_k,
    DenseI64ArrayAttr:$w_batch, DenseI64ArrayAttr:$w_n, DenseI64ArrayAttr:$w_k,
    DenseI64ArrayAttr:$out_batch, DenseI64ArrayAttr:$out_m, DenseI64ArrayAttr:$out_n,
    DefaultValuedAttr<AffineMapArrayAttr, "{}">:$epilogue_maps);
  let results = (outs RankedTensorOf<[F16, BF16, F32]>:$result);
  let regions = (region SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    $x $x_batch $x_m $x_k `,` $w $w_batch $w_n $w_k `->` $out_batch $out_m $out_n
    (`epilogue` `(` $epilogue_inputs^ `)` $epilogue_maps)? attr-dict
    `:` functional-type(operands, results) $epilogue
  }];
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::mlir::AffineMap> getEpilogueMapsArray();
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Plan_YieldOp : Op<Plan_Dialect, "yield",
                      [Pure, Terminator, ReturnLike, HasParent<"MatmulOp">]> {
  let summary = "Ends an epilogue with one element of the result";
  let arguments = (ins AnyFloat:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

#endif // LOWP_PLAN_OPS
