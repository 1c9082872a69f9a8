//===- TokenOps.td - What makes an attention's operands ----*- tablegen -*-===//

#ifndef LOWP_DIALECT_LOWP_IR_TOKENOPS_TD
#define LOWP_DIALECT_LOWP_IR_TOKENOPS_TD

include "lowp/Dialect/Lowp/IR/LowpOpBase.td"

def Lowp_PrepareAttentionOp : Lowp_Op<"prepare_attention", [AttrSizedOperandSegments]> {
  let summary = "Rotates, smooths and quantizes queries, keys and values";
  let meaning = [{
    The axes of `q`, `k` and `v` are those of `lowp.attention`, without pages. Each token
    `x` of each head takes these steps, in f32, with the same bits on every target. Those of
    `v` take only the first and the last.

    ```text
    a token whose position is negative is absent, and becomes zeros
    rope:      for i < f, with c = cos[position, i] and s = sin[position, i], the channels
               (a, b) = (x[i], x[i + f]), or (x[2i], x[2i + 1]) if `interleaved`,
               become (a * c - b * s, b * c + a * s)
    hadamard:  with m the largest power of two that divides d, for j = 1, 2, 4, ... below m,
               each (a, b) = (x[i], x[i + j]) with i & j = 0 becomes (a + b, a - b);
               then x = x * f32(1 / sqrt(m))
    smoothing: if there is a fourth result, a key that is not absent loses `mean`
    the tensor is quantized by rule(absmax), unless it is v and keeps its type
    ```

    `mean` has the axes `bgd`, or `gd` for `thd`. It is the sum of a head's keys over the
    number that are not absent, and 0 where that is not finite. The sum starts from 0 and
    adds in order: each 8 keys, then each 32 of those sums, and then all of these.

    `hadamard` leaves `q . k` as it was, and spreads an outlier over its token. Smoothing
    lowers all of a query's logits by `scale * (q . mean)`. That changes no attention's result
    unless it has `softcap` or `sinks`, but it does lower `lse`.

    Positions have the axes `bs` and `bn`, or `s` and `n` for `thd`. `cos` and `sin` have the
    axes `tf`, and a position is at most `t - 1` there.

    - (C1) Each tensor has one axis for each letter above.
    - (C2) A letter's sizes are equal. Dynamic sizes are checked when the program runs.
    - (C3) `d`, `e` and `f` are static and at least 1, `2f` is at most `d`, and `t` is at least 1.
    - (C4) `q`, `k`, `v`, `cos` and `sin` are `f16`, `bf16` or `f32`. Positions are `i32`, and
      `mean` is `f32`. `rope` needs both positions, and `interleaved` needs `rope`.
    - (C5) A qtensor result has `f8E4M3FN`, `f8E5M2` or `i8` codes and `f32` scales alone.
      Its block is 1 on all axes but the last, or `*` along the tokens. It is `*` along the
      last axis, or in the second case also 1.
  }];
  let example = [{
    !x = tensor<1x1x2x4xf32>
    !q = !lowp.qtensor<1x1x2x4xf8E4M3FN, block = [1, 1, 1, *], scale = f32>
    func.func @main() -> (!x, !x, tensor<1x1x4xf32>) {
      %x = arith.constant dense<[[[[14.0, 0.0, 0.0, 0.0], [0.0, 14.0, 0.0, 0.0]]]]> : !x
      %q, %k, %v, %mean = lowp.prepare_attention %x, %x, %x hadamard
          : (!x, !x, !x) -> !q, !q, !x, tensor<1x1x4xf32>
      %queries = lowp.dequantize %q : !q -> !x
      // RESULT: [[[[7, 7, 7, 7], [7, -7, 7, -7]]]]
      %keys = lowp.dequantize %k : !q -> !x
      // RESULT: [[[[0, 7, 0, 7], [0, -7, 0, -7]]]]
      // RESULT: [[[7, 0, 7, 0]]]
      return %queries, %keys, %mean : !x, !x, tensor<1x1x4xf32>
    }
  }];

  let arguments = (ins
    AnyRankedTensor:$q,
    AnyRankedTensor:$k,
    AnyRankedTensor:$v,
    Optional<AnyRankedTensor>:$query_positions,
    Optional<AnyRankedTensor>:$key_positions,
    Optional<AnyRankedTensor>:$cos,
    Optional<AnyRankedTensor>:$sin,
    OptionalAttr<Lowp_TokenLayoutAttr>:$layout,
    UnitAttr:$interleaved,
    UnitAttr:$hadamard);
  let results = (outs Lowp_QTensorType:$new_q, Lowp_QTensorType:$new_k, Lowp_Operand:$new_v,
                      Optional<AnyRankedTensor>:$mean);
  let assemblyFormat = [{
    $q `,` $k `,` $v
    oilist(`layout` `(` custom<TokenLayoutName>($layout) `)`
         | `query_positions` `(` $query_positions `:` type($query_positions) `)`
         | `key_positions` `(` $key_positions `:` type($key_positions) `)`
         | `rope` `(` $cos `,` $sin `:` type($cos) `,` type($sin) `)`
         | `interleaved` $interleaved
         | `hadamard` $hadamard)
    attr-dict `:` `(` type($q) `,` type($k) `,` type($v) `)`
    `->` qualified(type($new_q)) `,` qualified(type($new_k)) `,` type($new_v)
    (`,` type($mean)^)?
  }];
  let extraClassDeclaration = [{
    /// The keys in a run of the mean's sum, and the runs in a chunk.
    static constexpr int64_t kRunKeys = 8, kChunkRuns = 32;

    /// The operands in order, and then the results.
    ::llvm::SmallVector<LabelledValue> getTerms();
    /// Checks C1 to C3 for operands of these shapes, which may be those at run time.
    ::llvm::LogicalResult verifySizes(::llvm::ArrayRef<::llvm::ArrayRef<int64_t>> shapes);
  }];
}

def Lowp_AppendOp : Lowp_Op<"append", [AllTypesMatch<["cache", "result"]>]> {
  let summary = "Writes tokens to a paged cache, quantizing them";
  let meaning = [{
    `cache` has the axes `prgd` of the paged keys or values of `lowp.attention`, `tokens`
    has `tgd`, and `slots` has `t`. The result is `cache`, but that token `i` is in row
    `slots[i] % r` of page `slots[i] / r`. A token whose slot is negative, or not below
    `p * r`, is left out. Of several with one slot, the last wins.

    A plain cache takes the tokens rounded to its type. A qtensor takes them as
    `lowp.quantize` gives them with its own scales, which saturates. With `rule(absmax)`,
    each head of each token gets a new scale instead.

    A kernel copies the whole cache unless that is an argument marked `lowp.inplace`.

    - (C1) Each tensor has one axis for each letter above.
    - (C2) A letter's sizes are equal. Dynamic sizes are checked when the program runs.
    - (C3) `tokens` are `f16`, `bf16` or `f32`, and `slots` are `i32`.
    - (C4) `cache` is `f16` or `bf16`, or has `f8E4M3FN`, `f8E5M2` or `i8` codes and scales alone.
    - (C5) A rule is `absmax`, and needs a qtensor with the block `[1, 1, 1, *]`.
  }];
  let example = [{
    !x = tensor<2x2x1x1xf32>
    !cache = !lowp.qtensor<2x2x1x1xi8, block = [*, *, *, *], scale = f32>
    func.func @main() -> !x {
      %old = arith.constant dense<1.0> : !x
      %s = arith.constant dense<0.5> : tensor<1x1x1x1xf32>
      %cache = lowp.quantize %old scale(%s : tensor<1x1x1x1xf32>) : !x -> !cache
      %tokens = arith.constant dense<[[[2.2]], [[3.0]], [[100.0]]]> : tensor<3x1x1xf32>
      %slots = arith.constant dense<[2, -1, 1]> : tensor<3xi32>
      %new = lowp.append %tokens to %cache slots(%slots : tensor<3xi32>)
          : tensor<3x1x1xf32> -> !cache
      %values = lowp.dequantize %new : !cache -> !x
      // RESULT: [[[[1]], [[63.5]]], [[[2]], [[1]]]]
      return %values : !x
    }
  }];

  let arguments = (ins
    AnyRankedTensor:$tokens,
    Lowp_Operand:$cache,
    AnyRankedTensor:$slots,
    OptionalAttr<Lowp_RuleAttr>:$rule);
  let results = (outs Lowp_Operand:$result);
  let assemblyFormat = [{
    $tokens `to` $cache `slots` `(` $slots `:` type($slots) `)`
    (`rule` `(` custom<RuleName>($rule)^ `)`)? attr-dict `:` type($tokens) `->` type($result)
  }];
  let extraClassDeclaration = [{
    ::llvm::SmallVector<LabelledValue> getTerms();
    /// Checks C1 and C2 for operands of these shapes, which may be those at run time.
    ::llvm::LogicalResult verifySizes(::llvm::ArrayRef<::llvm::ArrayRef<int64_t>> shapes);
  }];
}

#endif // LOWP_DIALECT_LOWP_IR_TOKENOPS_TD
