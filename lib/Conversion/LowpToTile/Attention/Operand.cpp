//===- Operand.cpp - Tensors that are addressed by labels -----------------===//

#include "Operand.h"

#include "../Common/Blocks.h"
#include "../Common/Diagnostics.h"
#include "../Common/Floats.h"

using namespace mlir;

namespace lowp::attention {

/// A `matmul::Operand` keeps no copy of its axes, so these are constants.
static constexpr std::array<int64_t, 4> kTokenAxes = {0, 1, 2, 3};

ArrayRef<int64_t> Operand::otherAxes() const {
  static constexpr std::array<int64_t, 2> kAroundTokens = {0, 2};
  if (tokenAxis() == 1)
    return kAroundTokens;
  return tokenAxis() == 0 ? ArrayRef(kTokenAxes).slice(1, buffer().rank() - 2)
                          : ArrayRef(kTokenAxes).take_front(2);
}

matmul::Operand Operand::asLines() const {
  return {buffer().pointer.getBuilder(), buffer(), otherAxes(),
          kTokenAxes[tokenAxis()], kTokenAxes[buffer().rank() - 1]};
}

void Operand::align(FunctionLowering &lowering, bool byBoxes) {
  matmul::Operand lines = asLines();
  lines.align(lowering, term.name,
              {.transposes = false,
               .byBoxes = byBoxes,
               .op = "attention",
               .length = "the last axis"});
  parts.front() = lines.buffer;
}

Exprs Operand::coordsOf(const Point &point) const {
  return llvm::map_to_vector(term.labels, [&](char label) {
    return point.contains(label) ? point.at(label) : Expr();
  });
}

Expr Operand::offsetAt(const Point &point) const {
  return offsetOf(buffer().pointer.getBuilder(), buffer(), coordsOf(point));
}

Expr Operand::load(const Point &point, Expr mask) const {
  Expr values = loadValues(mask.getBuilder(), buffer(), coordsOf(point), mask);
  return isa<FloatType>(buffer().element) ? values.f32() : values;
}

Expr Operand::entry(Expr index) const {
  return index.getBuilder().loadScalar(buffer().pointer,
                                       offsetAt({{term.labels[0], index}}));
}

Expr Operand::loadScales(const Point &point, Expr mask) const {
  Builder &b = mask.getBuilder();
  auto type = dyn_cast<QTensorType>(term.value.getType());
  if (!type)
    return b.real(tile::withElement(mask.type(), b.getF32Type()), 1);
  Expr stored = loadValues(b, parts[1],
                           blockCoords(coordsOf(point), type.getBlock()), mask);
  return convertValues(stored, type.getScaleType(), b.getF32Type());
}

void agreeOnSizes(const LabelledValue &term, ArrayRef<Expr> given, StringRef op,
                  Point &sizes) {
  for (auto [label, size] : llvm::zip_equal(term.labels, given)) {
    bool areStarts = label == AttentionOp::kStartsLabel;
    if (areStarts)
      require(size > 0, term.name + " of an attention has no entry");
    char key = areStarts ? 'b' : label;
    Expr own = areStarts ? size - 1 : size, &known = sizes[key];
    known =
        !known ? own
               : requireEqual(
                     own, known,
                     term.name + " gives the " + op + "'s axis '" + Twine(key) +
                         "' the size {0}, but an earlier operand gives it {1}" +
                         (term.name == "bias"
                              ? "; to broadcast, write a 1 in its type"
                              : ""));
  }
}

Operand readOperand(const LabelledValue &term, StringRef op, Point &sizes,
                    FunctionLowering &lowering) {
  Operand operand{term, lowering.buffers(term.value)};
  agreeOnSizes(term, operand.buffer().sizes, op, sizes);
  return operand;
}

Exprs sizesOfResult(Builder &b, const LabelledValue &term, StringRef op,
                    Point &sizes) {
  Exprs own;
  for (auto [label, size] :
       llvm::zip_equal(term.labels, getTensorShape(term.value.getType())))
    own.push_back(ShapedType::isStatic(size) ? b.i64(size) : sizes.at(label));
  agreeOnSizes(term, own, op, sizes);
  return own;
}

LogicalResult checkHeadSize(Operation *op, int64_t size) {
  constexpr int64_t kWidestHead = 256;
  if (size >= 1 && size <= kWidestHead)
    return success();
  return refuse(op->getLoc(),
                Twine("the last axis of ") +
                    (isa<AppendOp>(op) ? "an append's tokens"
                                       : "an attention's q, k or v") +
                    " is dynamic, empty or longer than " + Twine(kWidestHead),
                "give it a static size of at most that");
}

} // namespace lowp::attention
