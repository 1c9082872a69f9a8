//===- PlanOps.td - Ops of the plan dialect ----------------*- tablegen -*-===//

#ifndef LOWP_PLAN_OPS
#define LOWP_PLAN_OPS

include "lowp/Dialect/Lowp/IR/LowpTypes.td"
include "lowp/Dialect/Plan/IR/Grouping.td"
include "lowp/Dialect/Plan/IR/PlanBase.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Plan_Operand : AnyTypeOf<[AnyRankedTensor, Lowp_QTensorType]>;

def Plan_MatmulOp : Op<Plan_Dialect, "matmul",
                       [Pure, IsolatedFromAbove, AttrSizedOperandSegments]> {
  let summary = "A batched matrix product and its elementwise epilogue";
  let description = [{
    `sum[batch, m, n]` is the sum over k of `x[batch, m, k] * w[batch, n, k]`, as
    `lowp.einsum` defines it. The three lists after a tensor say which of its
    axes play those roles, outermost first. Lists of one role pair up in order,
    and each axis is in one list. `k` has at least one axis, and the others any
    number. An operand's `m` or `n` may begin with axes of size 1 that the result
    lacks. Where both operands have more than 8 bits, they have one type, unless
    x is f32, which only a CPU takes.

    A second weight after `and`, of w's type, gives a second sum of the same x.
    With `groups`, the op is the `lowp.grouped_einsum` of that form, and w's one
    batch axis is that of the groups. By id, the result's m axes are those of the
    ids, and x's are the first of them.

    The region turns the sums, and one element of each epilogue input, into one
    element of the result. A sum is an i32 if both operands are plain integers,
    and otherwise an f32. It begins by applying any scale that was taken out
    of x, and rounding to the type that the einsum had. Map i takes the result's
    coordinates to those of input i, each of which is a coordinate of the result
    or the constant 0.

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
    Plan_Operand:$x,
    Plan_Operand:$w,
    Optional<Plan_Operand>:$second_w,
    Optional<RankedTensorOf<[I32, I64]>>:$groups,
    Variadic<AnyRankedTensor>:$epilogue_inputs,
    DenseI64ArrayAttr:$x_batch, DenseI64ArrayAttr:$x_m, DenseI64ArrayAttr:$x_k,
    DenseI64ArrayAttr:$w_batch, DenseI64ArrayAttr:$w_n, DenseI64ArrayAttr:$w_k,
    DenseI64ArrayAttr:$out_batch, DenseI64ArrayAttr:$out_m, DenseI64ArrayAttr:$out_n,
    DefaultValuedAttr<AffineMapArrayAttr, "{}">:$epilogue_maps,
    OptionalAttr<Plan_Grouping>:$grouping,
    OptionalAttr<Lowp_AccumulateAttr>:$accumulate, UnitAttr:$batch_invariant);
  let results = (outs RankedTensorOf<[F16, BF16, F32, I32]>:$result);
  let regions = (region SizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    $x $x_batch $x_m $x_k `,` $w (`and` $second_w^)? $w_batch $w_n $w_k
    `->` $out_batch $out_m $out_n (`groups` $grouping $groups^)?
    (`epilogue` `(` $epilogue_inputs^ `)` $epilogue_maps)? attr-dict
    `:` functional-type(operands, results) $epilogue
  }];
  // One weight, no groups and no options.
  let builders = [OpBuilder<(ins "::mlir::Type":$result, "::mlir::Value":$x,
      "::mlir::Value":$w, "::mlir::ValueRange":$inputs,
      "::llvm::ArrayRef<int64_t>":$xBatch, "::llvm::ArrayRef<int64_t>":$xM,
      "::llvm::ArrayRef<int64_t>":$xK, "::llvm::ArrayRef<int64_t>":$wBatch,
      "::llvm::ArrayRef<int64_t>":$wN, "::llvm::ArrayRef<int64_t>":$wK,
      "::llvm::ArrayRef<int64_t>":$outBatch, "::llvm::ArrayRef<int64_t>":$outM,
      "::llvm::ArrayRef<int64_t>":$outN, "::mlir::ArrayAttr":$maps), [{
    build($_builder, $_state, result, x, w, ::mlir::Value(), ::mlir::Value(), inputs,
          xBatch, xM, xK, wBatch, wN, wK, outBatch, outM, outN, maps, GroupingAttr(),
          ::lowp::AccumulateAttr());
  }]>];
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::mlir::AffineMap> getEpilogueMapsArray();
    unsigned getNumSums() { return getSecondW() ? 2 : 1; }
    /// `w`, and then the second if there is one.
    ::mlir::OperandRange getWeights() { return getOperands().slice(1, getNumSums()); }
    ::mlir::Type getSumType();
    /// Whether x is a plain tensor of f16 or bf16.
    bool hasHalfX();
    /// The tensor whose axes have the sizes of the result's m axes, and those.
    std::pair<::mlir::Value, ::llvm::SmallVector<int64_t>> getRowSource();
  }];
  let hasVerifier = 1;
  let hasRegionVerifier = 1;
}

def Plan_YieldOp : Op<Plan_Dialect, "yield",
                      [Pure, Terminator, ReturnLike, HasParent<"MatmulOp">]> {
  let summary = "Ends an epilogue with one element of the result";
  let arguments = (ins AnyTypeOf<[AnyFloat, I32]>:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Plan_AmaxOp : Op<Plan_Dialect, "amax", [Pure]> {
  let summary = "The greatest magnitudes of a matmul's or an attention's result, from its kernel";
  let description = [{
    Axis i of the result is axis `kept[i]` of the input, and the other axes are
    reduced. A NaN wins. With nothing to reduce, the result is `empty`.
  }];
  let arguments = (ins RankedTensorOf<[F16, BF16, F32]>:$input, DenseI64ArrayAttr:$kept,
                       F32Attr:$empty);
  let results = (outs RankedTensorOf<[F32]>:$result);
  let assemblyFormat = "$input `keeping` $kept attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Plan_ContractOp : Op<Plan_Dialect, "contract", [Pure, AttrSizedOperandSegments]> {
  let summary = "Any sum of products, on CUDA cores";
  let description = [{
    All maps have the same dimensions, which are loops. The first loops are the
    result's axes, and the others are summed. Map i gives each axis of input i a
    loop, or 0 if its size is 1. So a diagonal names a loop twice. Every loop is
    some input's axis. Products and sums are of the type after `in`.

    The sizes after `after` are of loops that earlier steps of the same einsum
    summed. If one is 0 then so is the result, even if an input is not finite.
    With `batch_invariant`, the order of a sum depends only on its own loops.

    ```text
    %y = lowp_plan.contract %x, %w
        [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>] in f32
        : (tensor<?x64xf32>, !int4) -> tensor<?x32xf32>
    ```
  }];
  let arguments = (ins Variadic<Plan_Operand>:$inputs, Variadic<Index>:$earlier_sizes,
                       AffineMapArrayAttr:$maps,
                       TypeAttrOf<AnyTypeOf<[I32, F32, F64]>>:$accumulator,
                       UnitAttr:$batch_invariant);
  let results = (outs RankedTensorOf<[F16, BF16, F32, F64, I32]>:$result);
  let assemblyFormat = [{
    $inputs $maps `in` $accumulator (`after` `(` $earlier_sizes^ `)`)? attr-dict
    `:` functional-type($inputs, results)
  }];
  let hasVerifier = 1;
}

def Plan_WidenOp : Op<Plan_Dialect, "widen", [Pure]> {
  let summary = "A narrow or quantized operand as 16-bit floats, for a matmul's x";
  let description = [{
    `map` takes the coordinates of `values` to the input's, as in `contract`. The
    last `summed` of them are what the matmul will sum over. Scales that are
    constant along those are left out of `values`, and their product is `factors`,
    which has the other axes. It is there only if there are such scales.

    Whoever makes this op must know that `values` can hold its elements exactly.
  }];
  let arguments = (ins Plan_Operand:$input, AffineMapAttr:$map,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$summed);
  let results = (outs RankedTensorOf<[F16, BF16]>:$values,
                      Optional<RankedTensorOf<[F32]>>:$factors);
  let assemblyFormat = [{
    $input `by` $map `summed` $summed attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Plan_DiagonalOp : Op<Plan_Dialect, "diagonal", [Pure]> {
  let summary = "Sees several axes as one, with no copy";
  let description = [{
    `map` takes the result's coordinates to the input's, as in `contract`. Axes
    of a qtensor that become one have the same block size, and a global scale
    has no axes.
  }];
  let arguments = (ins Plan_Operand:$input, AffineMapAttr:$map);
  let results = (outs Plan_Operand:$result);
  let assemblyFormat = "$input `by` $map attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Plan_RequireEqualOp : Op<Plan_Dialect, "require_equal"> {
  let summary = "Fails the call, before any launch, unless two sizes are equal";
  let description = [{
    In the message, `{0}` and `{1}` stand for them.
  }];
  let arguments = (ins Index:$lhs, Index:$rhs, StrAttr:$message);
  let assemblyFormat = "$lhs `,` $rhs `,` $message attr-dict";
}

#endif // LOWP_PLAN_OPS
