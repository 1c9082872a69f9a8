//===- EinsumToMatmul.cpp - Cuts each einsum into steps that have kernels -===//

#include "TensorCores.h"

#include "lowp/Dialect/Lowp/IR/Promotion.h"
#include "lowp/Dialect/Plan/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

namespace lowp::plan {
#define GEN_PASS_DEF_EINSUMTOMATMULPASS
#include "lowp/Dialect/Plan/Transforms/Passes.h.inc"
} // namespace lowp::plan

using namespace mlir;
using namespace lowp;
using namespace lowp::plan;

//===----------------------------------------------------------------------===//
// Dynamic sizes
//===----------------------------------------------------------------------===//

namespace {
/// One axis of an einsum's operand.
struct OperandAxis {
  Value tensor;
  size_t operand, axis;

  int64_t size() const { return getTensorShape(tensor.getType())[axis]; }
  Value read(ImplicitLocOpBuilder &b) const {
    auto index = static_cast<int64_t>(axis);
    if (ShapedType::isStatic(size()))
      return arith::ConstantIndexOp::create(b, size());
    if (isa<QTensorType>(tensor.getType()))
      return lowp::DimOp::create(b, tensor, index);
    return tensor::DimOp::create(b, tensor, index);
  }
  std::string describe() const {
    return llvm::formatv("in operand {0} (axis {1})", operand, axis);
  }
};
} // namespace

/// The size of a label that some operand has without broadcasting it.
static Value readLabelSize(ImplicitLocOpBuilder &b, EinsumOp op,
                           const Equation &equation, char label) {
  for (auto [operand, tensor] : llvm::enumerate(op.getInputs()))
    for (auto [axis, other] :
         llvm::enumerate(equation.getOperandLabels(operand)))
      if (other == label && !equation.isBroadcast(operand, axis))
        return OperandAxis{tensor, operand, axis}.read(b);
  llvm_unreachable("a label has the size of one of its axes");
}

/// Checks at run time what the verifier could not. Later steps mix operands, so
/// only here can a message say which of them disagree.
static void requireLabelSizes(ImplicitLocOpBuilder &b, EinsumOp op,
                              const Equation &equation, char label) {
  std::string subject = "the einsum's " + Equation::describe(label);
  auto require = [&](const OperandAxis &lhs, const OperandAxis &rhs) {
    if (ShapedType::isStatic(lhs.size()) && ShapedType::isStatic(rhs.size()))
      return;
    Value left = lhs.read(b), right = rhs.read(b);
    RequireEqualOp::create(b, left, right,
                           subject + " has size {0} " + lhs.describe() +
                               " but size {1} " + rhs.describe());
  };

  // The first axis that does not broadcast.
  std::optional<OperandAxis> first;
  for (auto [operand, tensor] : llvm::enumerate(op.getInputs())) {
    StringRef labels = equation.getOperandLabels(operand);
    for (auto [axis, other] : llvm::enumerate(labels)) {
      if (other != label)
        continue;
      OperandAxis here{tensor, operand, axis};
      OperandAxis side{tensor, operand, labels.find(label)};
      if (side.axis != axis)
        require(side, here);
      if (here.size() == 1 || (side.axis != axis && side.size() != 1))
        continue;
      if (first)
        require(*first, here);
      else
        first = here;
    }
  }

  size_t axis = equation.getOutputLabels().find(label);
  if (!first || axis == StringRef::npos || op.getType().isDynamicDim(axis) ||
      ShapedType::isStatic(equation.getSize(label)))
    return;
  Value found = first->read(b);
  RequireEqualOp::create(
      b, found,
      arith::ConstantIndexOp::create(b, op.getType().getDimSize(axis)),
      subject + " has size {0} " + first->describe() +
          " but size {1} in the result");
}

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

static Type chooseAccumulator(EinsumOp op, const Equation &equation) {
  Type type = getAccumulatorType(op.getOperandTypes());
  // Only an i32 result may wrap. An f64 is exact up to 2^53.
  double terms = volumeOf(equation, equation.getContractedLabels(), INT32_MAX);
  if (type.isInteger() && type != op.getType().getElementType() &&
      largestIntegerSum(op.getOperandTypes(), terms) > INT32_MAX)
    return Float64Type::get(op.getContext());
  return type;
}

namespace {
class EinsumPlanner {
public:
  EinsumPlanner(EinsumOp op, bool onCpu)
      : op(op), onCpu(onCpu), b(op.getLoc(), op),
        equation(op.getParsedEquation()),
        accumulator(chooseAccumulator(op, equation)),
        schedule(op->getAttr(kScheduleAttrName)) {}

  LogicalResult rewrite() {
    for (char label :
         unionOf(equation.getOutputLabels(), equation.getContractedLabels()))
      requireLabelSizes(b, op, equation, label);

    for (auto [operand, value] : llvm::enumerate(op.getInputs()))
      if (accumulator.isF32() && getElementTypeOrSelf(value).isInteger(32))
        emitRemark(b.getLoc())
            << "operand " << operand
            << " is rounded from 'i32' to 'f32', which is inexact past 2^24; "
               "make another operand f64 to avoid it";

    SmallVector<Term> terms = labelOperands();
    ContractionOrder order = chooseContractionOrder(equation);
    if (terms.size() > 2)
      explain(order);
    for (const ContractionStep &step : order.steps) {
      SmallVector<Term> inputs = llvm::map_to_vector(
          step.inputs, [&](unsigned index) { return terms[index]; });
      terms.push_back(
          emitStep(inputs, step.labels, &step == &order.steps.back()));
    }
    op.replaceAllUsesWith(terms.back().value);
    op.erase();
    if (schedule && !usesTensorCores)
      return emitError(b.getLoc())
             << "this einsum has a lowp.schedule, but no tensor-core kernel to "
                "apply it to; remove the schedule";
    return success();
  }

private:
  SmallVector<Term> labelOperands() {
    SmallVector<Term> terms;
    for (auto [operand, value] : llvm::enumerate(op.getInputs())) {
      Term &term = terms.emplace_back(
          Term{value, equation.getOperandLabels(operand).str()});
      for (auto [axis, label] : llvm::enumerate(term.axes))
        if (equation.isBroadcast(operand, axis))
          label = kBroadcastAxis;
    }
    return terms;
  }

  void explain(const ContractionOrder &order) {
    SmallVector<std::string> names;
    for (unsigned operand : llvm::seq(equation.getNumOperands()))
      names.push_back(std::to_string(operand));
    for (const ContractionStep &step : order.steps) {
      auto inputs = llvm::map_to_vector(
          step.inputs, [&](unsigned index) { return names[index]; });
      names.push_back("(" + llvm::join(inputs, ", ") + ")");
    }
    InFlightDiagnostic remark = emitRemark(b.getLoc());
    remark << "contraction order: operands " << names.back() << ", "
           << llvm::formatv("{0:F0}", order.multiplications).str()
           << " multiplications";
    if (llvm::any_of(op.getInputs().getTypes(), [](Type type) {
          return ShapedType::isDynamicShape(getTensorShape(type));
        }))
      remark << " if each dynamic size is " << kNominalSize;
    if (order.steps.size() > 1)
      remark << "; intermediates are " << accumulator;
  }

  RankedTensorType intermediateType(StringRef labels) const {
    return RankedTensorType::get(shapeOf(equation, labels), accumulator);
  }

  Term emitStep(MutableArrayRef<Term> inputs, StringRef output, bool isLast) {
    RankedTensorType type = isLast ? op.getType() : intermediateType(output);
    if (inputs.size() == 2) {
      auto [product, obstacle] = tryMatmul(b, {equation,
                                               {inputs[0], inputs[1]},
                                               output,
                                               type,
                                               accumulator,
                                               schedule,
                                               op.getAccumulateAttr(),
                                               op.getBatchInvariant(),
                                               onCpu});
      if (product.value) {
        usesTensorCores = true;
        return product.axes == output && product.value.getType() == type
                   ? product
                   : emitContract(product, output, type);
      }
      if (!obstacle.empty())
        remarkOnCudaCores(inputs, obstacle);
    }
    if (!op.getBatchInvariant())
      for (Term &input : inputs)
        sumAlone(input, inputs, output);
    return emitContract(inputs, output, type,
                        isLast ? readEarlierSizes(inputs)
                               : SmallVector<Value>());
  }

  /// The sizes that may be 0, of the labels that are summed before `last`.
  SmallVector<Value> readEarlierSizes(ArrayRef<Term> last) {
    std::string earlier = equation.getContractedLabels().str();
    for (const Term &term : last)
      earlier = differenceOf(earlier, term.axes);
    SmallVector<Value> sizes;
    for (char label : earlier)
      if (int64_t size = equation.getSize(label);
          size == 0 || ShapedType::isDynamic(size))
        sizes.push_back(readLabelSize(b, op, equation, label));
    return sizes;
  }

  void remarkOnCudaCores(ArrayRef<Term> inputs, StringRef obstacle) {
    InFlightDiagnostic remark = emitRemark(b.getLoc());
    remark << (equation.getNumOperands() > 2 ? "a step of this" : "this")
           << (onCpu ? StringRef(kRunsOnGeneralKernel)
                     : " einsum runs on CUDA cores, which are slower than "
                       "tensor cores: ");
    if (!accumulator.isF64() && llvm::any_of(inputs, [&](const Term &term) {
          return !llvm::is_contained(op.getInputs(), term.value);
        }))
      remark << "its input is an intermediate, which stays in "
             << (accumulator.isF32() ? "f32" : "i32")
             << "; write "
                "einsums of two operands with f16 or bf16 results";
    else
      remark << obstacle;
  }

  /// First sums the labels that only `term` has, if the step would otherwise
  /// sum them again and again.
  void sumAlone(Term &term, ArrayRef<Term> all, StringRef output) {
    std::string others, own = term.labels();
    for (const Term &other : all)
      if (&other != &term)
        others = unionOf(others, other.labels());
    std::string kept = intersectionOf(own, unionOf(output, others));
    if (volumeOf(equation, differenceOf(own, kept)) > 1 &&
        volumeOf(equation, differenceOf(others, own)) > 1)
      term = emitContract(term, kept, intermediateType(kept));
  }

  Term emitContract(ArrayRef<Term> inputs, StringRef output,
                    RankedTensorType type, ValueRange earlierSizes = {}) {
    std::string loops = output.str();
    for (const Term &input : inputs)
      loops = unionOf(loops, input.labels());
    SmallVector<Value> values;
    SmallVector<AffineMap> maps;
    for (const Term &input : inputs) {
      values.push_back(input.value);
      maps.push_back(input.mapFrom(loops));
    }
    return {ContractOp::create(b, type, values, earlierSizes,
                               b.getAffineMapArrayAttr(maps), accumulator,
                               op.getBatchInvariant()),
            output.str()};
  }

  EinsumOp op;
  bool onCpu;
  ImplicitLocOpBuilder b;
  Equation equation;
  Type accumulator;
  Attribute schedule;
  bool usesTensorCores = false;
};

struct EinsumToMatmul : plan::impl::EinsumToMatmulPassBase<EinsumToMatmul> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](EinsumOp op) {
      if (failed(EinsumPlanner(op, cpu).rewrite()))
        signalPassFailure();
    });
    getOperation().walk([&](GroupedEinsumOp op) {
      if (failed(planGrouped(op, cpu)))
        signalPassFailure();
    });
  }
};
} // namespace
