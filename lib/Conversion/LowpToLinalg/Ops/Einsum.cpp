//===- Einsum.cpp - An einsum becomes contractions of plain tensors -------===//

#include "Labels.h"
#include "Ops.h"

#include "lowp/Dialect/Lowp/IR/ContractionOrder.h"
#include "lowp/Dialect/Lowp/IR/Promotion.h"

using namespace mlir;

namespace lowp::to_linalg {

namespace {
/// A plain tensor and a label for each of its axes.
struct Factor {
  Value tensor;
  std::string labels;
};

/// The label of an axis that broadcasts.
constexpr char kBroadcastLabel = '_';

class EinsumLowering {
public:
  EinsumLowering(Builder &b, EinsumOp op);
  Value emit();

private:
  void addFactor(unsigned index);
  void sumLoneLabels(Factor &factor);
  Factor contract(ArrayRef<Factor> inputs, StringRef labels) {
    return {contract(inputs, labels, shapeOf(equation, labels)), labels.str()};
  }
  Value contract(ArrayRef<Factor> inputs, StringRef labels,
                 ArrayRef<int64_t> shape);

  Builder &b;
  EinsumOp op;
  Equation equation;
  Type accumulator;
  SmallVector<Factor> factors;
  LabelMap sizes;
};
} // namespace

Type chooseAccumulator(TypeRange operands, Type result) {
  Type accumulator = getAccumulatorType(operands);
  // Only an i32 result may wrap, and an f64 one keeps its precision.
  if (result.isF64() || (accumulator.isInteger() && !result.isInteger()))
    return Float64Type::get(result.getContext());
  return accumulator;
}

Value toPlainOperand(Builder &b, Value operand, Type accumulator) {
  auto type = dyn_cast<QTensorType>(operand.getType());
  if (!type)
    return operand;
  // An offset may cancel the product, leaving only its rounding error.
  bool cancels = type.getOffsetType() && type.getScaleType().isF32();
  return dequantize(b, operand, cancels ? b.getF64Type() : accumulator,
                    accumulator);
}

Value roundSums(Builder &b, Value sums, RankedTensorType type) {
  if (sums.getType() == type)
    return sums;
  return tabulate(b, type, sizesOf(b, sums), sums, [&](ArrayRef<Scalar> x) {
    return Scalars{x[0].to(type.getElementType())};
  })[0];
}

EinsumLowering::EinsumLowering(Builder &b, EinsumOp op)
    : b(b), op(op), equation(op.getParsedEquation()),
      accumulator(chooseAccumulator(op.getInputs().getTypes(),
                                    op.getType().getElementType())) {}

void EinsumLowering::addFactor(unsigned index) {
  Factor factor = {toPlainOperand(b, op.getInputs()[index], accumulator),
                   equation.getOperandLabels(index).str()};
  for (auto [axis, label, size] :
       llvm::enumerate(factor.labels, sizesOf(b, factor.tensor))) {
    if (equation.isBroadcast(index, axis)) {
      label = kBroadcastLabel;
      continue;
    }
    auto [known, isNew] = sizes.try_emplace(label, size);
    if (!isNew)
      require(size.equals(known->second),
              "the sizes of " + Equation::describe(label) +
                  " differ, at axis " + Twine(axis) + " of operand " +
                  Twine(index));
  }
  factors.push_back(std::move(factor));
}

static std::string distinctLabels(StringRef labels) {
  std::string distinct;
  for (char label : labels)
    if (label != kBroadcastLabel && !llvm::is_contained(distinct, label))
      distinct += label;
  return distinct;
}

Value EinsumLowering::contract(ArrayRef<Factor> inputs, StringRef labels,
                               ArrayRef<int64_t> shape) {
  std::string loops = labels.str();
  for (const Factor &input : inputs)
    loops = unionOf(loops, distinctLabels(input.labels));
  auto mapOf = [&](StringRef axes) {
    auto indices = llvm::map_to_vector(axes, [&](char label) {
      return label == kBroadcastLabel ? b.getAffineConstantExpr(0)
                                      : b.getAffineDimExpr(loops.find(label));
    });
    return AffineMap::get(loops.size(), 0, indices, b.getContext());
  };
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const Factor &input : inputs) {
    tensors.push_back(input.tensor);
    maps.push_back(mapOf(input.labels));
  }
  maps.push_back(mapOf(labels));
  // Upstream's fusion goes wrong on an op without a sum that reads its output.
  bool sums = loops.size() > labels.size();
  auto type = RankedTensorType::get(shape, accumulator);
  Scalar zero = Scalar::zero(b, accumulator);
  Value start = sums ? filledTensor(type, pickLabels(sizes, labels), zero)
                     : emptyTensor(b, type, pickLabels(sizes, labels));
  return buildGeneric(b, tensors, start, maps, [&](ArrayRef<Scalar> x) {
    Scalar product = x.front().to(accumulator);
    for (Scalar element : x.drop_front().drop_back())
      product = product * element.to(accumulator);
    return Scalars{sums ? x.back() + product : product};
  })[0];
}

/// The order of the steps counts on this having been done.
void EinsumLowering::sumLoneLabels(Factor &factor) {
  std::string needed = equation.getOutputLabels().str();
  for (const Factor &other : factors)
    if (&other != &factor)
      needed += other.labels;
  std::string own = distinctLabels(factor.labels);
  std::string kept = intersectionOf(own, needed);
  if (kept != own)
    factor = contract(factor, kept);
}

Value EinsumLowering::emit() {
  for (unsigned index = 0; index < equation.getNumOperands(); ++index)
    addFactor(index);
  RankedTensorType type = op.getType();
  StringRef output = equation.getOutputLabels();
  for (auto [label, written] : llvm::zip_equal(output, type.getShape()))
    if (ShapedType::isStatic(written))
      require(sizes.at(label).equals(written),
              "the size of " + Equation::describe(label) +
                  " is not that of the einsum's result");

  if (factors.size() > 2) {
    for (Factor &factor : factors)
      sumLoneLabels(factor);
    ContractionOrder order = chooseContractionOrder(equation);
    auto inputsOf = [&](const ContractionStep &step) {
      return llvm::map_to_vector<2>(step.inputs,
                                    [&](unsigned i) { return factors[i]; });
    };
    for (const ContractionStep &step : ArrayRef(order.steps).drop_back())
      factors.push_back(contract(inputsOf(step), step.labels));
    factors = inputsOf(order.steps.back());
  }
  return roundSums(b, contract(factors, output, type.getShape()), type);
}

Value lower(Builder &b, EinsumOp op) { return EinsumLowering(b, op).emit(); }

} // namespace lowp::to_linalg
