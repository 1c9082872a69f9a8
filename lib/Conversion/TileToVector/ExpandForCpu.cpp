//===- ExpandForCpu.cpp - Arithmetic that a CPU would get wrong -----------===//
//
// LLVM converts 16-bit floats by library calls, or by an instruction that
// flushes subnormals. So they become i16 here, and compute in f32. One rounding
// of that is right for a sum, a product or a quotient. And a division by zero,
// even in a lane that does not exist, would end the process.
//
//===----------------------------------------------------------------------===//

#include "lowp/Conversion/TileToVector.h"

#include "lowp/Dialect/Host/IR/HostDialect.h"
#include "lowp/Dialect/Tile/IR/Arithmetic.h"
#include "lowp/Dialect/Tile/IR/Vectors.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace lowp::tile {

static bool isHalf(Type type) {
  return isa<Float16Type, BFloat16Type>(getElementTypeOrSelf(type));
}

static bool convertsHalves(const Builder &b) {
  return b.cpu->convertsHalves && !b.emulatesCpu;
}

static Expr widenHalf(Expr half) {
  Builder &b = half.getBuilder();
  Type f32 = b.getF32Type();
  Expr bits = half.bitcast(b.getI16Type());
  if (half.element().isBF16())
    return (bits.unsignedTo(b.getI32Type()) << 16).bitcast(f32);
  if (convertsHalves(b))
    return b(LLVM::FPExtOp::create(
        b, withElement(half.type(), f32),
        LLVM::BitcastOp::create(b, half.type(), Value(bits))));
  Expr placed = (bits.i32() << 13) & (INT32_MIN | 0x0FFFE000);
  return select(equal(bits & 0x7C00, 0x7C00),
                (placed | 0x7F800000).bitcast(f32),
                placed.bitcast(f32) * b.real(f32, 0x1p112));
}

static Expr narrowToHalf(Expr value, Type half) {
  Builder &b = value.getBuilder();
  Type f32 = b.getF32Type(), i16 = b.getI16Type();
  if (value.element().isF64())
    value = roundToOdd(value.f32(), value - value.f32().to(value.element()));
  if (half.isF16() && convertsHalves(b))
    return b(LLVM::BitcastOp::create(
                 b, withElement(value.type(), i16),
                 LLVM::FPTruncOp::create(b, withElement(value.type(), half),
                                         Value(value))))
        .bitcast(half);
  Expr bits = value.bitcast(b.getI32Type()), rounded;
  auto dropBits = [](Expr all, int64_t count) {
    return (all + ((1 << (count - 1)) - 1) + ((all >> count) & 1)) >> count;
  };
  if (half.isBF16()) {
    rounded = dropBits(bits, 16);
  } else {
    // The last place of a sum with 0.5 is that of a subnormal.
    Expr magnitude = b(math::AbsFOp::create(b, Value(value)));
    Expr small =
        (magnitude + b.real(f32, 0.5)).bitcast(bits.element()) & 0xFFFF;
    Expr normal = min(dropBits(bits & INT32_MAX, 13) - (112 << 10), 0x7C00);
    rounded = select(magnitude < b.real(f32, 0x1p-14), small, normal) |
              ((bits >> 16) & 0x8000);
  }
  return select(notEqual(value, value), b.i32(0x7FFF), rounded)
      .to(i16)
      .bitcast(half);
}

static Expr computeOnHalves(Builder &b, Operation *op) {
  Exprs operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return isHalf(operand.getType()) ? widenHalf(b(operand)) : b(operand);
  });
  Type type = op->getResult(0).getType(), element = getElementTypeOrSelf(type);
  Expr result = operands.front();
  if (isa<math::FmaOp>(op)) {
    result = multiplyAddToOdd(operands[0], operands[1], operands[2]);
  } else if (!isa<arith::ExtFOp, arith::TruncFOp>(op)) {
    Operation *copy = b.clone(*op);
    copy->setOperands(llvm::to_vector_of<Value>(operands));
    if (isHalf(type))
      copy->getResult(0).setType(withElement(type, b.getF32Type()));
    result = b(copy->getResult(0));
  }
  return isHalf(type) ? narrowToHalf(result, element) : result.to(element);
}

/// LLVM may return either of two zeros, where -0 is to be the lesser.
static void orderZeros(Builder &b, Operation *op) {
  if (llvm::any_of(op->getOperands(), [](Value operand) {
        APFloat constant(0.0F);
        return matchPattern(operand, m_ConstantFloat(&constant)) &&
               !constant.isZero();
      }))
    return;
  b.setInsertionPoint(op);
  Expr lhs = b(op->getOperand(0)), rhs = b(op->getOperand(1));
  Type word = b.getIntegerType(elementBits(lhs.type()));
  Expr tie = isa<arith::MinNumFOp>(op) ? lhs.bitcast(word) | rhs.bitcast(word)
                                       : lhs.bitcast(word) & rhs.bitcast(word);
  op->getResult(0).replaceAllUsesWith(select(equal(lhs, rhs),
                                             tie.bitcast(lhs.element()),
                                             b(b.clone(*op)->getResult(0))));
  op->erase();
}

/// Only the LLVM ops that lead to or from an instruction keep their floats.
static void holdHalvesAsBits(Operation *op) {
  if (isa<LLVM::BitcastOp, LLVM::FPTruncOp>(op))
    return;
  Type i16 = IntegerType::get(op->getContext(), 16);
  SmallVector<Value> values(op->getResults());
  for (Region &region : op->getRegions())
    llvm::append_range(values, region.getArguments());
  for (Value value : values)
    if (isHalf(value.getType()))
      value.setType(withElement(value.getType(), i16));
  auto constant = dyn_cast<arith::ConstantOp>(op);
  if (!constant || !isHalf(constant.getValue().getType()))
    return;
  if (auto scalar = dyn_cast<FloatAttr>(constant.getValue()))
    constant.setValueAttr(
        IntegerAttr::get(i16, scalar.getValue().bitcastToAPInt()));
  else
    constant.setValueAttr(
        cast<DenseElementsAttr>(constant.getValue()).bitcast(i16));
}

namespace {
struct ExpandForCpu : PassWrapper<ExpandForCpu, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpandForCpu)

  StringRef getArgument() const override { return "lowp-expand-for-cpu"; }
  StringRef getDescription() const override {
    return "Computes 16-bit floats in f32, and keeps divisions from trapping";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, LLVM::LLVMDialect, math::MathDialect,
                    vector::VectorDialect>();
  }

  void runOnOperation() override {
    const TargetInfo *target = enclosingTarget(getOperation());
    if (!target || !target->cpu)
      return;
    Operation *top = getOperation()->getParentOp();
    Builder b(getOperation().getLoc(), OpBuilder(&getContext()));
    b.cpu = target->cpu;
    b.emulatesCpu = top && top->hasAttr(host::kEmulatedAttrName);
    getOperation().walk([&](Operation *op) {
      if (isa<arith::MinNumFOp, arith::MaxNumFOp>(op))
        orderZeros(b, op);
    });
    getOperation().walk([&](Operation *op) {
      if (!isa_and_present<arith::ArithDialect, math::MathDialect>(
              op->getDialect()) ||
          isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op))
        return;
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      guardDivisor(b, op);
      if (llvm::none_of(op->getOperandTypes(), isHalf) &&
          llvm::none_of(op->getResultTypes(), isHalf))
        return;
      op->getResult(0).replaceAllUsesWith(computeOnHalves(b, op));
      op->erase();
    });
    getOperation().walk(holdHalvesAsBits);
  }
};
} // namespace

std::unique_ptr<Pass> createExpandForCpuPass() {
  return std::make_unique<ExpandForCpu>();
}

} // namespace lowp::tile
