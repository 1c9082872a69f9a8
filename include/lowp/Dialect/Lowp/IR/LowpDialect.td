//===- LowpDialect.td - The lowp dialect -------------------*- tablegen -*-===//

#ifndef LOWP_DIALECT_LOWP_IR_LOWPDIALECT_TD
#define LOWP_DIALECT_LOWP_IR_LOWPDIALECT_TD

include "mlir/IR/OpBase.td"

def Lowp_Dialect : Dialect {
  let name = "lowp";
  let cppNamespace = "::lowp";
  let summary = "Block-quantized tensors and their contractions";
  let description = [{
    One type, `!lowp.qtensor`, describes every quantized format, and one op,
    `lowp.einsum`, every contraction. Quantize and dequantize are bit-exact on
    every target. An einsum is real arithmetic, rounded once.

    A label such as `quantize_c2` in a diagnostic names constraint C2 of that op
    or type on this page.

    | Attribute | Where | Meaning |
    |---|---|---|
    | `lowp.weight` | a function's tensor or qtensor argument | The argument is the same on every call, so it may be repacked once. |
    | `lowp.derived_weights` | a function | What it computes elementwise from constants and `lowp.weight` arguments alone is a weight too, and is computed and repacked once. |
    | `lowp.inplace = N` | a function's tensor or qtensor argument | Result N is this argument, after any `lowp.append` or `lowp.update_scale`, and the caller may give both the same memory. A program that would need a copy of it does not compile for a GPU. |
    | `lowp.schedule` | `lowp.einsum`, `lowp.grouped_einsum` | Overrides the scheduler's choice. It never changes the meaning. |
  }];

  let dependentDialects = ["::mlir::arith::ArithDialect",
                           "::mlir::tensor::TensorDialect"];
  let hasCanonicalizer = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;

  let extraClassDeclaration = [{
    static constexpr ::llvm::StringLiteral kWeightAttrName = "lowp.weight";
    static constexpr ::llvm::StringLiteral kDerivedWeightsAttrName = "lowp.derived_weights";
    static constexpr ::llvm::StringLiteral kInPlaceAttrName = "lowp.inplace";
    static constexpr ::llvm::StringLiteral kScheduleAttrName = "lowp.schedule";

  private:
    void registerTypes();
    void registerBytecode();

  public:
  }];
}

#endif // LOWP_DIALECT_LOWP_IR_LOWPDIALECT_TD
