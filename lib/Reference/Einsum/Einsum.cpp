//===- Einsum.cpp - Einsums in f64 ----------------------------------------===//
//
// An einsum is one sum over all its labels, as its definition says. Only where
// that would take far too long is it done in stages, with f64 intermediates.
// The stages are found here, greedily, so that no value depends on the
// compiler's search.
//
//===----------------------------------------------------------------------===//

#include "Einsum.h"

#include "lowp/Dialect/Lowp/IR/ContractionOrder.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

/// One sum is kept if it has at most this many products in all, or this many
/// times as many as the stages.
static constexpr double kFewProducts = 0x1p24, kLeastSaving = 4;

namespace {
/// Evaluates each stage for all its elements, but the last for chosen ones.
class EinsumStages {
public:
  /// Gives some elements of one stage.
  using Evaluate = function_ref<std::vector<double>(ArrayRef<Factor>, StringRef,
                                                    const Indices &)>;

  explicit EinsumStages(const BoundEinsum &einsum)
      : op(einsum.op), equation(einsum.equation) {
    for (auto [index, parts] : llvm::enumerate(einsum.operands)) {
      operands.push_back(
          {parts, equation.getOperandLabels(index).str(),
           dyn_cast<QTensorType>(op->getOperand(index).getType())});
      unused.push_back({index, operands.back().followed()});
    }
    for (size_t place = 0; place < unused.size(); ++place)
      if (labelsKeptBy({place}) != unused[place].labels)
        addStage({place}, labelsKeptBy({place}));
    while (unused.size() > 2) {
      Group pair = choosePair();
      addStage(pair, labelsKeptBy(pair));
    }
    addStage(llvm::to_vector<2>(llvm::seq(unused.size())),
             equation.getOutputLabels().str());
  }

  ArrayRef<Factor> getOperands() const { return operands; }
  /// How many terms the stages add on the way to one element.
  double getTerms() const { return terms; }

  bool areWorthwhile() const {
    return volumeOf(equation, unionOf(equation.getOutputLabels(),
                                      equation.getContractedLabels())) >
           std::max(kFewProducts, kLeastSaving * products);
  }

  FailureOr<std::vector<double>> run(const Indices &indices,
                                     Evaluate evaluate) const {
    std::vector<Factor> factors = operands;
    auto inputsOf = [&](const Stage &stage) {
      return llvm::map_to_vector<2>(
          stage.inputs, [&](size_t index) { return factors[index]; });
    };
    for (const Stage &stage : llvm::drop_end(stages)) {
      SmallVector<Factor, 2> inputs = inputsOf(stage);
      if (failed(store(inputs, stage.labels, evaluate, factors.emplace_back())))
        return failure();
    }
    return evaluate(inputsOf(stages.back()), stages.back().labels, indices);
  }

private:
  /// Rising places in `unused`.
  using Group = SmallVector<size_t, 2>;
  /// An index counts the operands, and then the stages' results.
  struct Unused {
    size_t index;
    std::string labels;
  };
  struct Stage {
    SmallVector<size_t, 2> inputs;
    std::string labels;
  };

  std::string labelsOf(const Group &group) const {
    std::string labels;
    for (size_t place : group)
      labels = unionOf(labels, unused[place].labels);
    return labels;
  }

  /// The group's labels that the output or some other factor has.
  std::string labelsKeptBy(const Group &group) const {
    std::string needed = equation.getOutputLabels().str();
    for (auto [place, factor] : llvm::enumerate(unused))
      if (!llvm::is_contained(group, place))
        needed += factor.labels;
    return intersectionOf(labelsOf(group), needed);
  }

  /// The pair with the fewest products, among those that share a label if any
  /// do.
  Group choosePair() const {
    SmallVector<Group> pairs;
    for (size_t second : llvm::seq(unused.size()))
      for (size_t first : llvm::seq(second))
        pairs.push_back({first, second});
    return *std::ranges::min_element(pairs, {}, [&](const Group &pair) {
      return std::pair(
          intersectionOf(labelsOf({pair[0]}), labelsOf({pair[1]})).empty(),
          volumeOf(equation, labelsOf(pair)));
    });
  }

  /// The stage's result takes the place of the group's first factor.
  void addStage(const Group &group, const std::string &labels) {
    products += volumeOf(equation, labelsOf(group));
    terms += volumeOf(equation, differenceOf(labelsOf(group), labels));
    Unused result{operands.size() + stages.size(), labels};
    stages.push_back({llvm::map_to_vector<2>(
                          group, [&](size_t at) { return unused[at].index; }),
                      labels});
    unused[group.front()] = result;
    if (group.size() > 1)
      unused.erase(unused.begin() + group.back());
  }

  LogicalResult store(ArrayRef<Factor> inputs, StringRef labels,
                      Evaluate evaluate, Factor &result) const {
    constexpr int64_t kChunk = 1 << 19;
    llvm::Expected<Tensor> tensor = Tensor::create(
        Float64Type::get(op->getContext()), shapeOf(equation, labels));
    if (!tensor)
      return emitError(op->getLoc()) << "an intermediate of this einsum: "
                                     << toString(tensor.takeError());
    for (int64_t begin = 0; begin < tensor->size(); begin += kChunk) {
      Indices indices =
          countFrom(begin, std::min(kChunk, tensor->size() - begin));
      tensor->write(begin, evaluate(inputs, labels, indices));
    }
    result = {{*tensor}, labels.str()};
    return success();
  }

  Operation *op;
  const Equation &equation;
  std::vector<Factor> operands;
  SmallVector<Stage> stages;
  /// The factors that no stage has read yet.
  SmallVector<Unused> unused;
  double products = 0, terms = 0;
};
} // namespace

/// Each kind of sum takes the stages again.
static FailureOr<std::vector<TermSums>> sumInStages(const EinsumStages &stages,
                                                    const Equation &equation,
                                                    const Indices &indices,
                                                    bool withIntervals) {
  std::vector<TermSums> sums(indices.size());
  auto fill = [&](double TermSums::*field) {
    FailureOr<std::vector<double>> values =
        stages.run(indices, [&](ArrayRef<Factor> inputs, StringRef labels,
                                const Indices &some) {
          std::vector<double> found;
          for (TermSums sum : sumProducts(equation, inputs, labels, some))
            found.push_back(sum.*field);
          return found;
        });
    if (failed(values))
      return false;
    for (auto [sum, value] : llvm::zip_equal(sums, *values))
      sum.*field = value;
    return true;
  };
  if (!fill(&TermSums::exact) ||
      (withIntervals &&
       (!fill(&TermSums::magnitude) || !fill(&TermSums::aligned) ||
        !fill(&TermSums::truncated))))
    return failure();
  return sums;
}

static FailureOr<Estimates> evaluateInI32(const EinsumStages &stages,
                                          const Equation &equation,
                                          ArrayRef<Indices> lists) {
  auto wrap = [&](ArrayRef<Factor> inputs, StringRef labels,
                  const Indices &some) {
    return sumProductsInI32(equation, inputs, labels, some);
  };
  Estimates result;
  for (const Indices &indices : lists) {
    FailureOr<std::vector<double>> values =
        stages.areWorthwhile()
            ? stages.run(indices, wrap)
            : wrap(stages.getOperands(), equation.getOutputLabels(), indices);
    if (failed(values))
      return failure();
    llvm::append_range(result.values, *values);
  }
  return result;
}

FailureOr<Estimates> reference::evaluateEinsum(const BoundEinsum &einsum,
                                               ArrayRef<Indices> lists,
                                               Leeway leeway) {
  const Equation &equation = einsum.equation;
  EinsumStages stages(einsum);
  Type type = getElementTypeOrSelf(einsum.op->getResult(0));
  if (type.isInteger())
    return evaluateInI32(stages, equation, lists);

  EinsumErrorModel model(
      einsum, leeway.fp8,
      stages.areWorthwhile()
          ? stages.getTerms()
          : volumeOf(equation, equation.getContractedLabels()));
  FloatFormat format = FloatFormat::of(type);
  Estimates result;
  for (const Indices &indices : lists) {
    FailureOr<std::vector<TermSums>> all =
        stages.areWorthwhile()
            ? sumInStages(stages, equation, indices, leeway.withIntervals)
            : sumProducts(equation, stages.getOperands(),
                          equation.getOutputLabels(), indices,
                          model.getRecipe());
    if (failed(all))
      return failure();
    for (const TermSums &sums : *all) {
      result.values.push_back(format.round(sums.exact));
      if (leeway.withIntervals) {
        auto [worst, likely] = model.getIntervals(sums);
        result.worst.push_back(worst.rounded(format));
        result.likely.push_back(likely.rounded(format));
      }
    }
  }
  return result;
}
