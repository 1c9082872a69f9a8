//===- LowpTypes.td - Types and attributes of lowp ---------*- tablegen -*-===//

#ifndef LOWP_DIALECT_LOWP_IR_LOWPTYPES_TD
#define LOWP_DIALECT_LOWP_IR_LOWPTYPES_TD

include "lowp/Dialect/Lowp/IR/LowpDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

// Bytecode stores these numbers, so they never change.
def Lowp_Rule : I32Enum<"Rule", "how scales are computed from the data", [
    I32EnumCase<"AbsMax", 0, "absmax">,
    I32EnumCase<"MinMax", 1, "minmax">]> {
  let cppNamespace = "::lowp";
}

def Lowp_RuleAttr : EnumAttr<Lowp_Dialect, Lowp_Rule, "rule"> {
  let assemblyFormat = "`<` $value `>`";
}

def Lowp_QTensorType : TypeDef<Lowp_Dialect, "QTensor"> {
  let mnemonic = "qtensor";
  let summary = "block-quantized tensor";
  let description = [{
    ```text
    !lowp.qtensor<4096x4096xui4, block = [1, 128], scale = f16, zero = ui4>
    !lowp.qtensor<?x4096xi8, block = [1, *], scale = f32>
    !lowp.qtensor<4096x4096xi4, block = [1, 32], scale = bf16, offset = bf16>
    ```

    An element's value is `(code - zero) * scale`, or `code * scale + offset`.
    A block of elements shares one scale and one zero point or offset, which are
    runtime data. An axis has `ceil(size / block)` blocks, so the last may be
    ragged. `*` is one block for the whole axis, even an empty one. Any size may
    be dynamic. `i4` and `i8` are signed.

    The *parts* of a qtensor are plain tensors, in this order: the codes, the
    scales, then the zero points or offsets if it has them. The codes have its
    shape. The others have one element per block, and the same rank.

    - (C1) The rank is at most 8, and the static sizes multiply to less than 2^62.
    - (C2) The code type is `i4`, `ui4`, `i8` or `ui8`.
    - (C3) `block` has one entry per axis, each positive or `*`.
    - (C4) The scale type is `f16`, `bf16` or `f32`.
    - (C5) The zero type is any code type or any scale type.
    - (C6) The offset type is any scale type.
    - (C7) There is at most one of `zero` and `offset`.
  }];

  let parameters = (ins
    ArrayRefParameter<"int64_t", "sizes">:$shape,
    TypeParameter<"::mlir::Type", "type of a code">:$codeType,
    ArrayRefParameter<"int64_t", "elements per block along each axis">:$block,
    TypeParameter<"::mlir::Type", "type of a scale">:$scaleType,
    OptionalParameter<"::mlir::Type", "type of a zero point, if any">:$zeroType,
    OptionalParameter<"::mlir::Type", "type of an offset, if any">:$offsetType);

  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;

  let extraClassDeclaration = [{
    /// The entry of `getBlock()` that is written `*`.
    static constexpr int64_t kWholeAxis = -1;

    int64_t getRank() const { return getShape().size(); }
    int64_t getDimSize(unsigned axis) const { return getShape()[axis]; }
    bool isDynamicDim(unsigned axis) const {
      return ::mlir::ShapedType::isDynamic(getShape()[axis]);
    }
    bool hasStaticShape() const {
      return ::mlir::ShapedType::isStaticShape(getShape());
    }

    /// The number of blocks along each axis, dynamic where it is not known.
    ::llvm::SmallVector<int64_t> getScaleShape() const;

    /// Codes, scale, then zero or offset if the type has one.
    ::llvm::SmallVector<Part, 3> getParts() const;
    ::llvm::SmallVector<::mlir::Type, 3> getPartTypes() const;

    /// The same format with other sizes, of the same rank.
    QTensorType withShape(::llvm::ArrayRef<int64_t> shape) const;
  }];
}

#endif // LOWP_DIALECT_LOWP_IR_LOWPTYPES_TD
