//===- Formulas.cpp - Works out a tile for one chunk ----------------------===//

#include "Core.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

#include <array>
#include <numbers>

using namespace mlir;

namespace lowp::tile {

bool computesElementwise(Operation *op) {
  return OpTrait::hasElementwiseMappableTraits(op) || isa<Exp2Op>(op);
}

static bool onlyRearranges(Operation *op) {
  return isa<BroadcastOp, ConvertOp, StageOp, SliceOp, ReadOp, TransposeOp,
             SwapOp>(op);
}

bool isFormula(Operation *op) {
  SplatElementsAttr splat;
  return op->getNumResults() != 0 &&
         isa<TensorType, SharedType>(op->getResult(0).getType()) &&
         (computesElementwise(op) || matchPattern(op, m_Constant(&splat)) ||
          isa<IotaOp, tensor::SplatOp>(op) || onlyRearranges(op));
}

Coord Core::varyingShape(ArrayRef<Value> tiles) {
  Coord shape;
  for (Value tile : tiles) {
    if (!tile || !isa<TensorType, SharedType>(tile.getType()))
      continue;
    Coord own = varyingShape(tile);
    shape.resize(own.size(), 1);
    for (auto [size, other] : llvm::zip_equal(shape, own))
      size = std::max(size, other);
  }
  return shape;
}

Coord Core::varyingShape(Value tile) {
  Coord shape = shapeOf(tile), varies(shape.size(), 1);
  Operation *op = tile.getDefiningOp();
  if (buffers.contains(tile)) {
    for (auto [size, stride] :
         llvm::zip_equal(varies, buffers.at(tile).strides))
      size = stride == 0 ? 1 : 2;
  } else if (varyingShapes.contains(tile)) {
    return varyingShapes.at(tile);
  } else if (auto iota = dyn_cast<IotaOp>(op)) {
    varies[iota.getAxis()] = 2;
  } else if (!isa<tensor::SplatOp>(op) && op->getNumOperands() != 0) {
    varies = varyingShape(llvm::to_vector(op->getOperands()));
    if (isa<TransposeOp>(op))
      std::swap(varies[varies.size() - 2], varies.back());
  }
  for (auto [size, other] : llvm::zip_equal(shape, varies))
    size = other == 1 ? 1 : size;
  return varyingShapes[tile] = shape;
}

Core::Key Core::keyOf(Value tile, Chunk &chunk) {
  auto identify = [](Value value) {
    return reinterpret_cast<int64_t>(value.getAsOpaquePointer());
  };
  Key key = {identify(tile)};
  for (auto [axis, size] : llvm::enumerate(varyingShape(tile))) {
    if (size == 1)
      chunk = chunk.without(axis);
    key.push_back(
        chunk.origin[axis].constant().value_or(identify(chunk.origin[axis])));
  }
  for (const Coord &basis : chunk.lanes)
    llvm::append_range(key, basis);
  return key;
}

std::optional<std::pair<Value, Chunk>> Core::sourceOf(Value tile, Chunk chunk) {
  Operation *op = tile.getDefiningOp();
  if (buffers.contains(tile) || !onlyRearranges(op))
    return std::nullopt;
  if (auto origin = op->getAttrOfType<DenseI64ArrayAttr>("origin"))
    for (auto [axis, start] : llvm::enumerate(origin.asArrayRef()))
      chunk = chunk.moved(axis, start);
  if (isa<TransposeOp>(op)) {
    auto transpose = [](auto &list) {
      std::swap(list[list.size() - 2], list.back());
    };
    transpose(chunk.origin);
    transpose(chunk.alignment);
    llvm::for_each(chunk.lanes, transpose);
  }
  if (auto swap = dyn_cast<SwapOp>(op)) {
    unsigned axis = swap.getAxis();
    int64_t bit = swap.getBit();
    chunk.origin[axis] = chunk.origin[axis] ^ bit;
    chunk.alignment[axis] = std::min(chunk.alignment[axis], bit);
    for (Coord &basis : chunk.lanes)
      if (std::abs(basis[axis]) == bit)
        basis[axis] = -basis[axis];
  }
  return std::pair(op->getOperand(0), chunk);
}

/// Exact at integers, and 0 from -126.5 down.
static Expr powerOfTwo(Expr x) {
  constexpr int kDegree = 7, kBias = 127, kFractionBits = 23;
  Builder &b = x.getBuilder();
  auto like = [&](double value) { return b.real(x.type(), value); };
  x = select(x < -kBias, like(-kBias),
             select(x > kBias + 1, like(kBias + 1), x));
  // The low bits of this sum are the biased exponent.
  Expr origin = like(0x1.8p23 + kBias), rounded = x + origin;
  Expr fraction = x - (rounded - origin), series;
  // Constants, so that the compiling thread's rounding mode cannot move them.
  static constexpr auto kTerms = [] {
    std::array<double, kDegree + 1> terms{1};
    for (int power = 1; power <= kDegree; ++power)
      terms[power] = terms[power - 1] * std::numbers::ln2 / power;
    return terms;
  }();
  for (double term : llvm::reverse(kTerms))
    series = series ? accumulate(like(term), series, fraction) : like(term);
  return series * (rounded.bitcast(b.getI32Type()) << kFractionBits)
                      .bitcast(x.element());
}

Expr Core::compute(Operation *op, unsigned result, const Chunk &chunk) {
  Type element = getElementTypeOrSelf(op->getResult(result));
  if (SplatElementsAttr constant; matchPattern(op, m_Constant(&constant)))
    return b(arith::ConstantOp::create(b, constant.getSplatValue<TypedAttr>()));
  if (auto iota = dyn_cast<IotaOp>(op)) {
    Expr first = chunk.origin[iota.getAxis()].unsignedTo(element);
    Coord steps = chunk.steps(along(chunk.origin.size(), iota.getAxis(), 1));
    if (isZero(steps))
      return first;
    return vectorOf(b, element,
                    llvm::map_to_vector(llvm::seq(chunk.width()),
                                        [&](int64_t lane) {
                                          return sumOfSteps(steps, lane);
                                        })) +
           first;
  }
  Exprs operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return isa<TensorType>(operand.getType()) ? evaluate(operand, chunk)
                                              : b(scalars.lookup(operand));
  });
  if (isa<tensor::SplatOp>(op))
    return operands.front();
  if (isa<Exp2Op>(op))
    return powerOfTwo(operands.front());
  bool isVector = llvm::any_of(operands, lanesOf);
  Operation *copy = op->clone();
  for (auto [operand, value] : llvm::zip_equal(copy->getOpOperands(), operands))
    operand.set(isVector ? splat(value, chunk.width()) : value);
  for (OpResult each : copy->getResults())
    each.setType(withElement(copy->getOperand(0).getType(), each.getType()));
  return b(b.insert(copy)->getResult(result));
}

Expr Core::evaluate(Value tile, Chunk chunk) {
  Key key = keyOf(tile, chunk);
  if (values.contains(key))
    return values[key];
  Expr value;
  if (buffers.contains(tile))
    value = buffers.at(tile).read(chunk);
  else if (auto source = sourceOf(tile, chunk))
    value = evaluate(source->first, source->second);
  else if (std::optional<Slope> slope =
               chunk.lanes.empty() ? std::nullopt : slopeOf(tile, chunk);
           slope && slope->isFlat())
    value = evaluate(tile, chunk.at(int64_t{0}));
  else
    value = compute(tile.getDefiningOp(),
                    cast<OpResult>(tile).getResultNumber(), chunk);
  return values[key] = value;
}

} // namespace lowp::tile
