//===- Body.cpp - Scalar regions applied to tiles -------------------------===//

#include "Body.h"

#include "../Common/Diagnostics.h"
#include "../Common/Floats.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace lowp::tile;

namespace lowp {

/// Copies `op` onto scalars or tiles. A narrow float result becomes f32.
static Exprs cloneOnto(Builder &b, Operation *op, Exprs operands) {
  Type like = op->getResult(0).getType();
  for (Expr operand : operands)
    if (isa<TensorType>(operand.type()))
      like = operand.type();
  if (isa<TensorType>(like))
    for (Expr &operand : operands)
      operand = b.broadcast(operand, layoutOf(like));
  Operation *copy = op->clone();
  copy->setOperands(llvm::to_vector_of<Value>(operands));
  for (Value value : copy->getResults())
    value.setType(withElement(like, isHeldAsBits(value.getType())
                                        ? b.getF32Type()
                                        : computeType(value.getType())));
  return b(ValueRange(b.insert(copy)->getResults()));
}

static bool touchesType(Operation *op, function_ref<bool(Type)> matches) {
  return llvm::any_of(op->getOperandTypes(), matches) ||
         llvm::any_of(op->getResultTypes(), matches);
}

/// f32 has over twice the precision, so rounding to it first changes no sum,
/// product or quotient.
static Expr emitOnNarrowFloats(Builder &b, Operation *op, Exprs operands) {
  Type result = op->getResult(0).getType();
  if (APFloat value(0.0); matchPattern(op, m_ConstantFloat(&value)))
    return b.integer(computeType(result),
                     value.bitcastToAPInt().getZExtValue());
  if (isa<arith::BitcastOp>(op))
    return operands[0];
  if (isa<arith::SelectOp>(op))
    return select(operands[0], operands[1], operands[2]);
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return convertValues(operands[0], op->getOperand(0).getType(), result);
  for (auto [operand, type] : llvm::zip_equal(operands, op->getOperandTypes()))
    if (isHeldAsBits(type))
      operand = widenFloat(operand, type, b.getF32Type());
  Expr value = cloneOnto(b, op, operands).front();
  return isHeldAsBits(result) ? convertValues(value, b.getF32Type(), result)
                              : value;
}

static bool worksOnNarrowFloats(Operation *op) {
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    return truncate.getRoundingmode().value_or(
               arith::RoundingMode::to_nearest_even) ==
           arith::RoundingMode::to_nearest_even;
  if (isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp, arith::ExtFOp>(
          op))
    return true;
  return !touchesType(op, llvm::IsaPred<Float8E8M0FNUType>) &&
         isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
             arith::NegFOp, arith::CmpFOp, arith::MinimumFOp, arith::MaximumFOp,
             arith::MinNumFOp, arith::MaxNumFOp, arith::SIToFPOp,
             arith::UIToFPOp, arith::FPToSIOp, arith::FPToUIOp, math::AbsFOp>(
             op);
}

Exprs emitArithmetic(Builder &b, Operation *op, Exprs operands) {
  Type result = computeType(op->getResult(0).getType());
  if (auto index = dyn_cast<arith::ConstantIndexOp>(op))
    return {b.i64(index.value())};
  if (isa<arith::IndexCastOp>(op))
    return {operands[0].to(result)};
  if (isa<arith::IndexCastUIOp>(op))
    return {operands[0].unsignedTo(result)};
  if (touchesType(op, isHeldAsBits))
    return {emitOnNarrowFloats(b, op, std::move(operands))};
  return cloneOnto(b, op, std::move(operands));
}

/// Indices are clamped, so none reads outside the tensor.
static Expr emitExtract(Builder &b, const Buffer &source, Exprs indices,
                        Expr mask) {
  for (auto [index, size] : llvm::zip_equal(indices, source.sizes)) {
    index = max(min(index, size - 1), 0).i32();
    mask = mask & (size > 0);
  }
  return loadValues(b, source, indices, mask);
}

Exprs emitBodyAt(Builder &b, Region &region, ArrayRef<Expr> tiles,
                 ValueRange wanted, const Surroundings &around) {
  DenseMap<Value, Expr> known;
  for (auto [argument, tile] : llvm::zip_equal(region.getArguments(), tiles))
    known[argument] = tile;
  auto lookUp = [&](Value value) {
    if (auto found = known.find(value); found != known.end())
      return found->second;
    if (auto constant = value.getDefiningOp<arith::ConstantOp>())
      return emitArithmetic(b, constant, {}).front();
    return around.scalar(value);
  };
  for (Operation &op : region.front().without_terminator()) {
    auto extract = dyn_cast<tensor::ExtractOp>(op);
    Exprs operands = llvm::map_to_vector(
        op.getOperands().drop_front(extract ? 1 : 0), lookUp);
    Exprs results;
    if (llvm::any_of(operands, [](Expr operand) { return !operand; }))
      results.resize(op.getNumResults());
    else if (auto index = dyn_cast<linalg::IndexOp>(op))
      // A body's sums may wrap, which offsets never do. The clamp keeps a CPU's
      // analysis of offsets from taking one for the other.
      results = {max(around.loops[index.getDim()], 0).i64()};
    else if (extract)
      results = {emitExtract(b, around.tensor(extract.getTensor()), operands,
                             around.mask)};
    else if (isa<cf::AssertOp>(op))
      TrapOp::create(b, Value(around.mask & ~operands[0]));
    else
      results = emitArithmetic(b, &op, operands);
    for (auto [value, tile] : llvm::zip_equal(op.getResults(), results))
      known[value] = tile;
  }
  return llvm::map_to_vector(wanted, lookUp);
}

Exprs emitBody(Builder &b, Region &region, ArrayRef<Expr> tiles,
               function_ref<Expr(Value)> outside) {
  return emitBodyAt(b, region, tiles, region.front().back().getOperands(),
                    {.scalar = outside});
}

LogicalResult checkBody(Region &region) {
  for (Operation &op : region.front().without_terminator()) {
    if (!plan::isScalarArithmetic(&op) &&
        !(isa<linalg::GenericOp>(region.getParentOp()) &&
          isa<linalg::IndexOp, tensor::ExtractOp, cf::AssertOp>(op)))
      return refuse(op.getLoc(),
                    "an elementwise region holds '" +
                        op.getName().getStringRef() + "'",
                    "use only scalar arith and math ops, linalg.index, "
                    "tensor.extract and cf.assert there");
    for (Type type : op.getResultTypes())
      if (!type.isIndex() && !isKernelScalar(type))
        return refuse(op.getLoc(), llvm::formatv("it computes in {0}", type),
                      "use f16, bf16, f32 or a common integer type");
    if (!isa<tensor::ExtractOp>(op) && touchesType(&op, isHeldAsBits) &&
        !worksOnNarrowFloats(&op))
      return refuse(op.getLoc(),
                    "this '" + op.getName().getStringRef() +
                        "' has no form for floats of 8 bits or fewer",
                    "compute in f32, between arith.extf and an arith.truncf "
                    "that rounds to nearest even");
  }
  return success();
}

} // namespace lowp
