//===- Vectors.cpp - Writing a CPU's vector code tersely ------------------===//

#include "lowp/Dialect/Tile/IR/Vectors.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace lowp::tile {

int64_t lanesOf(Expr value) {
  auto type = dyn_cast<VectorType>(value.type());
  return type ? type.getNumElements() : 0;
}

Expr splat(Expr value, int64_t lanes) {
  if (lanesOf(value) != 0)
    return value;
  Builder &b = value.getBuilder();
  return b(b.createOrFold<vector::BroadcastOp>(
      VectorType::get(lanes, value.type()), Value(value)));
}

Expr vectorOf(Builder &b, Type element, ArrayRef<int64_t> values) {
  auto bits = llvm::map_to_vector(values, [&](int64_t value) {
    return APInt(64, value).sextOrTrunc(element.getIntOrFloatBitWidth());
  });
  return b(arith::ConstantOp::create(
      b,
      DenseElementsAttr::get(VectorType::get(values.size(), element), bits)));
}

Expr shuffle(Expr vector, ArrayRef<int64_t> lanes) {
  if (llvm::equal(lanes, llvm::seq(lanesOf(vector))))
    return vector;
  Builder &b = vector.getBuilder();
  return b(vector::ShuffleOp::create(b, Value(vector), Value(vector), lanes));
}

Expr takeLanes(Expr vector, int64_t first, int64_t count) {
  return shuffle(vector, llvm::to_vector(llvm::seq(first, first + count)));
}

Expr takeLane(Expr vector, int64_t lane) {
  Builder &b = vector.getBuilder();
  return lanesOf(vector) == 0
             ? vector
             : b(vector::ExtractOp::create(b, Value(vector), lane));
}

Expr joinLanes(ArrayRef<Expr> parts) {
  Builder &b = parts.front().getBuilder();
  if (lanesOf(parts.front()) == 0)
    return b(vector::FromElementsOp::create(
        b, VectorType::get(parts.size(), parts.front().type()),
        llvm::to_vector_of<Value>(parts)));
  if (parts.size() == 1)
    return parts.front();
  Expr low = joinLanes(parts.take_front(parts.size() / 2));
  Expr high = joinLanes(parts.drop_front(parts.size() / 2));
  return b(
      vector::ShuffleOp::create(b, Value(low), Value(high),
                                llvm::to_vector(llvm::seq(2 * lanesOf(low)))));
}

static VectorType holdingBitsOf(Expr vector, Type element) {
  return VectorType::get(lanesOf(vector) * elementBits(vector.type()) /
                             elementBits(element),
                         element);
}

Expr reinterpret(Expr vector, Type element) {
  Builder &b = vector.getBuilder();
  return vector.element() == element
             ? vector
             : b(vector::BitCastOp::create(b, holdingBitsOf(vector, element),
                                           Value(vector)));
}

Expr loadLanes(Expr pointer, Type element, int64_t lanes) {
  Builder &b = pointer.getBuilder();
  return b(LLVM::LoadOp::create(
      b, lanes == 0 ? element : VectorType::get(lanes, element), Value(pointer),
      /*alignment=*/1));
}

void storeLanes(Expr value, Expr pointer) {
  LLVM::StoreOp::create(pointer.getBuilder(), Value(value), Value(pointer),
                        /*alignment=*/1);
}

void prefetch(Expr pointer, int64_t bytes) {
  constexpr int64_t kCacheLine = 64;
  Builder &b = pointer.getBuilder();
  for (int64_t at = 0; at < bytes; at += kCacheLine)
    LLVM::Prefetch::create(b, Value(b.advance(pointer, b.i64(at))), /*rw=*/0,
                           /*hint=*/3, /*cache=*/1);
}

Expr accumulate(Expr sum, Expr lhs, Expr rhs) {
  Builder &b = sum.getBuilder();
  int64_t lanes = lanesOf(sum);
  if (lanes == 0)
    return multiplyAdd(lhs, rhs, sum);
  return b(vector::FMAOp::create(b, Value(splat(lhs, lanes)),
                                 Value(splat(rhs, lanes)), Value(sum)));
}

/// Calls an intrinsic on each register of the operands.
static Expr callOnRegisters(StringRef intrinsic, Type element,
                            ArrayRef<Expr> operands, bool takesHalves = false) {
  Builder &b = operands.front().getBuilder();
  int64_t registers =
      holdingBitsOf(operands.front(), b.getI32Type()).getNumElements() /
      b.cpu->lanes;
  Exprs results;
  for (int64_t index = 0; index < registers; ++index) {
    SmallVector<Value> parts;
    for (Expr operand : operands) {
      int64_t lanes = lanesOf(operand) / registers;
      Expr part = takeLanes(operand, index * lanes, lanes);
      if (takesHalves && part.element().isInteger())
        part = b(LLVM::BitcastOp::create(
            b, holdingBitsOf(part, b.getBF16Type()), Value(part)));
      parts.push_back(part);
    }
    results.push_back(b(LLVM::CallIntrinsicOp::create(
                            b, holdingBitsOf(b(parts.front()), element),
                            b.getStringAttr(intrinsic), parts)
                            ->getResult(0)));
  }
  return joinLanes(results);
}

static Expr addNeighbours(Expr vector) {
  auto from = [&](int64_t first) {
    return shuffle(vector, llvm::map_to_vector(
                               llvm::seq(lanesOf(vector) / 2),
                               [&](int64_t pair) { return 2 * pair + first; }));
  };
  return from(0) + from(1);
}

static Expr emulateLookUp(Expr indices, ArrayRef<int64_t> table) {
  Builder &b = indices.getBuilder();
  Expr found = b.integer(indices.type(), 0);
  for (auto [index, entry] : llvm::enumerate(table))
    found = select(equal(indices, static_cast<int64_t>(index)),
                   b.integer(found.type(), entry), found);
  return found;
}

Expr lookUpHalves(Expr indices, ArrayRef<int64_t> table) {
  Builder &b = indices.getBuilder();
  Expr halves = reinterpret(indices, b.getI16Type());
  if (b.emulatesCpu)
    return reinterpret(emulateLookUp(halves & 31, table), b.getI32Type());
  Exprs tables(lanesOf(halves) / table.size(),
               vectorOf(b, b.getI16Type(), table));
  return reinterpret(callOnRegisters(b.cpu->instructions.lookUpHalves,
                                     b.getI16Type(),
                                     {joinLanes(tables), halves}),
                     b.getI32Type());
}

Expr lookUpBytes(Expr indices, ArrayRef<int64_t> table) {
  Builder &b = indices.getBuilder();
  if (b.emulatesCpu)
    return emulateLookUp(indices, table);
  // Each 16 bytes of a register have a table of their own.
  SmallVector<int64_t> tables;
  while (std::ssize(tables) < lanesOf(indices))
    llvm::append_range(tables, table);
  return callOnRegisters(b.cpu->instructions.lookUp, b.getI8Type(),
                         {vectorOf(b, b.getI8Type(), tables), indices});
}

static Expr multiplyBytes(Expr lhs, Expr rhs, Type wide) {
  Type byte = lhs.getBuilder().getI8Type();
  return reinterpret(lhs, byte).unsignedTo(wide) *
         reinterpret(rhs, byte).to(wide);
}

Expr addBytePairs(Expr lhs, Expr rhs) {
  Builder &b = lhs.getBuilder();
  if (b.emulatesCpu)
    return addNeighbours(multiplyBytes(lhs, rhs, b.getI16Type()));
  return callOnRegisters(
      b.cpu->instructions.bytePairs, b.getI16Type(),
      {reinterpret(lhs, b.getI8Type()), reinterpret(rhs, b.getI8Type())});
}

Expr addHalfPairs(Expr sums) {
  Builder &b = sums.getBuilder();
  if (b.emulatesCpu)
    return addNeighbours(sums.i32());
  return callOnRegisters(b.cpu->instructions.halfPairs, b.getI32Type(),
                         {sums, b.integer(sums.type(), 1)});
}

Expr accumulateBytes(Expr sum, Expr lhs, Expr rhs) {
  Builder &b = sum.getBuilder();
  if (b.emulatesCpu)
    return sum + addNeighbours(
                     addNeighbours(multiplyBytes(lhs, rhs, b.getI32Type())));
  return callOnRegisters(
      b.cpu->instructions.bytes, b.getI32Type(),
      {sum, reinterpret(lhs, b.getI8Type()), reinterpret(rhs, b.getI8Type())});
}

Expr accumulateHalves(Expr sum, Expr lhs, Expr rhs) {
  Builder &b = sum.getBuilder();
  Type f32 = b.getF32Type();
  if (!b.emulatesCpu)
    return callOnRegisters(b.cpu->instructions.halves, f32, {sum, lhs, rhs},
                           /*takesHalves=*/true);
  auto flushed = [&](Expr bits) {
    constexpr int64_t kExponent = 0x7F800000;
    return select(equal(bits & kExponent, 0), bits & INT32_MIN, bits)
        .bitcast(f32);
  };
  auto add = [&](Expr left, Expr right) {
    sum = flushed(multiplyAdd(flushed(left), flushed(right), sum)
                      .bitcast(b.getI32Type()));
  };
  add(lhs & ~0xFFFF, rhs & ~0xFFFF);
  add(lhs << 16, rhs << 16);
  return sum;
}

} // namespace lowp::tile
