//===- AttentionOps.td - Scaled dot-product attention ------*- tablegen -*-===//

#ifndef LOWP_DIALECT_LOWP_IR_ATTENTIONOPS_TD
#define LOWP_DIALECT_LOWP_IR_ATTENTIONOPS_TD

include "lowp/Dialect/Lowp/IR/LowpOpBase.td"

def Lowp_AttentionOp : Lowp_Op<"attention", [AttrSizedOperandSegments]> {
  let summary = "Averages values by the softmax of queries times keys";
  let meaning = [{
    For each query, in real arithmetic on the operands' real values, and over the keys
    that it sees:

    ```text
    logit  = scale * (q . k), then cap * tanh(logit / cap) with softcap, then plus bias
    total  = the sum of exp(logit), plus exp(sinks[head])
    result = the sum of exp(logit) * v / total, or 0 if it sees no key
    lse    = ln(total)
    ```

    `scale` defaults to `1 / sqrt(d)`. There are `b` sequences of `s` queries and `n` keys,
    and `h` query heads for `g` key heads. Query head `i` reads key head `i / (h / g)`.

    | `layout` | `q` | `k` | `v` | The result | `lse`, if there is a second result |
    |---|---|---|---|---|---|
    | `bhsd`, the default | `bhsd` | `bgnd` | `bgne` | `bhse` | `bhs` |
    | `bshd` | `bshd` | `bngd` | `bnge` | `bshe` | `bhs` |
    | `thd`, with all sequences packed | `shd` | `ngd` | `nge` | `she` | `hs` |
    | any, with `pages` | | `prgd` | `prge` | | |

    | Clause | Shape | What it says |
    |---|---|---|
    | `query_lengths`, `key_lengths` | `b` | How many of a sequence's queries or keys exist. A length is clamped to those that there is room for. |
    | `query_starts`, `key_starts` | `b + 1` | Packed sequence `i` lies from entry `i` up to entry `i + 1`. An entry counts as at least 0 and all before it, and as at most the number of tokens. |
    | `pages` | `bc` | Key `j` of sequence `i` is row `j % r` of page `pages[i, j / r]`, which is clamped to the `p` pages. |
    | `bias` | `bhsn` | A float is added to the logit. False, or minus infinity, hides the key. An axis whose size is written as 1 broadcasts. |
    | `sinks` | `h` | The logit of one more key, whose value is 0. |

    A query that does not exist gives 0, with an `lse` of minus infinity. Neither it nor a
    key that does not exist has any effect, even if it is NaN.

    Query `i` of a sequence stands at position `i + keys - queries`, so that the last query
    is at the last key. With `mask(causal_top_left)`, which is PyTorch's `is_causal`, it stands
    at `i`. That mask and `mask(causal)` hide the keys after its position. `window(left, right)`
    hides those more than `left` before it or `right` after it, and -1 is no limit.

    `accumulate(exact)` keeps FP8 operands off the FP8 tensor cores.

    - (C1) Each tensor has one axis for each letter above.
    - (C2) A letter's sizes are equal. Dynamic sizes are checked when the program runs.
    - (C3) `h` is a multiple of `g`, and `g`, `d` and `e` are at least 1.
    - (C4) `q`, `k` and `v` each have elements or codes of type `f16`, `bf16`, `f8E4M3FN`,
      `f8E5M2` or `i8`, and no zero point, offset or global scale.
    - (C5) The scales of `q` and `k` do not vary along `d`. Those of `v` do not vary along
      both `e` and the keys.
    - (C6) `thd` needs `query_starts`, and `key_starts` or `pages`. No other layout takes
      starts, which replace lengths. `pages` needs `key_lengths`. `bias` goes with neither
      `thd` nor `pages`.
    - (C7) Lengths, starts and pages are `i32`. The result, `sinks` and `bias` are `f16`,
      `bf16` or `f32`, and `bias` may be `i1`. `lse` is `f32`.
    - (C8) `scale` is finite, `softcap` is from 2^-32 to 2^32, the sides of `window` are
      at least -1, and `accumulate` is not `fast`.
  }];
  let example = [{
    !values = !lowp.qtensor<1x1x2x1xi8, block = [1, 1, *, *], scale = f32>
    func.func @main() -> (tensor<1x1x3x1xf32>, tensor<1x1x3x1xf32>) {
      // All logits are equal, so a query gives the mean of the values that it sees.
      %q = arith.constant dense<0.0> : tensor<1x1x3x4xf16>
      %k = arith.constant dense<1.0> : tensor<1x1x2x4xf16>
      %x = arith.constant dense<[[[[1.0], [2.0]]]]> : tensor<1x1x2x1xf32>
      %s = arith.constant dense<0.5> : tensor<1x1x1x1xf32>
      %v = lowp.quantize %x scale(%s : tensor<1x1x1x1xf32>) : tensor<1x1x2x1xf32> -> !values
      %a = lowp.attention %q, %k, %v mask(causal)
          : (tensor<1x1x3x4xf16>, tensor<1x1x2x4xf16>, !values) -> tensor<1x1x3x1xf32>
      // RESULT: [[[[0], [1], [1.5]]]]
      %b = lowp.attention %q, %k, %v mask(causal_top_left) window(1, -1)
          : (tensor<1x1x3x4xf16>, tensor<1x1x2x4xf16>, !values) -> tensor<1x1x3x1xf32>
      // RESULT: [[[[1], [1.5], [2]]]]
      return %a, %b : tensor<1x1x3x1xf32>, tensor<1x1x3x1xf32>
    }
  }];

  let arguments = (ins
    Lowp_Operand:$q,
    Lowp_Operand:$k,
    Lowp_Operand:$v,
    Optional<AnyRankedTensor>:$query_lengths,
    Optional<AnyRankedTensor>:$key_lengths,
    Optional<AnyRankedTensor>:$query_starts,
    Optional<AnyRankedTensor>:$key_starts,
    Optional<AnyRankedTensor>:$pages,
    Optional<AnyRankedTensor>:$bias,
    Optional<AnyRankedTensor>:$sinks,
    OptionalAttr<Lowp_TokenLayoutAttr>:$layout,
    OptionalAttr<Lowp_MaskAttr>:$mask,
    OptionalAttr<ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>>:$window,
    OptionalAttr<F32Attr>:$scale,
    OptionalAttr<F32Attr>:$softcap,
    OptionalAttr<Lowp_AccumulateAttr>:$accumulate);
  let results = (outs AnyRankedTensor:$output, Optional<AnyRankedTensor>:$lse);
  let assemblyFormat = [{
    $q `,` $k `,` $v
    oilist(`layout` `(` custom<TokenLayoutName>($layout) `)`
         | `mask` `(` custom<MaskName>($mask) `)`
         | `window` `(` custom<Window>($window) `)`
         | `scale` `(` $scale `)`
         | `softcap` `(` $softcap `)`
         | `query_lengths` `(` $query_lengths `:` type($query_lengths) `)`
         | `key_lengths` `(` $key_lengths `:` type($key_lengths) `)`
         | `query_starts` `(` $query_starts `:` type($query_starts) `)`
         | `key_starts` `(` $key_starts `:` type($key_starts) `)`
         | `pages` `(` $pages `:` type($pages) `)`
         | `bias` `(` $bias `:` type($bias) `)`
         | `sinks` `(` $sinks `:` type($sinks) `)`
         | `accumulate` `(` custom<AccumulateName>($accumulate) `)`)
    attr-dict `:` `(` type($q) `,` type($k) `,` type($v) `)`
    `->` type($output) (`,` type($lse)^)?
  }];
  let extraClassDeclaration = [{
    using Term = LabelledValue;
    /// The labels of an axis that broadcasts, and of one of `b + 1` starts.
    static constexpr char kBroadcastLabel = '_', kStartsLabel = '+';
    /// The axes along which one sequence's keys lie.
    static constexpr ::llvm::StringLiteral kKeyLabels = "npr";

    /// The operands in order, and then the results.
    ::llvm::SmallVector<Term> getTerms();

    bool isPacked() { return getLayout() == TokenLayout::Thd; }

    /// The results' shapes for operands of these shapes, which may be those at
    /// run time. Fails with a diagnostic if they break C1, C2 or C3.
    ::mlir::FailureOr<::llvm::SmallVector<::llvm::SmallVector<int64_t>>>
    inferShapes(::llvm::ArrayRef<::llvm::ArrayRef<int64_t>> shapes);
  }];
}

#endif // LOWP_DIALECT_LOWP_IR_ATTENTIONOPS_TD
