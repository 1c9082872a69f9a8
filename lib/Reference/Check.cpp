//===- Check.cpp - Judging a device's results -----------------------------===//

#include "lowp/Reference/Check.h"

#include "Program/Program.h"
#include "lowp/Reference/Signature.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/Format.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

namespace {
/// Builds the report on one tensor, element by element.
class Judge {
public:
  Judge(std::string name, ArrayRef<int64_t> shape) : shape(shape) {
    report.name = std::move(name);
  }

  void add(const Indices &indices, ArrayRef<double> device,
           const Estimates &expected);
  Report finish();

private:
  void addElement(int64_t index, double device, double reference,
                  const Interval &worst, const Interval &likely,
                  bool signCounts);

  ArrayRef<int64_t> shape;
  Report report;
  // Long doubles, so that the squares of f64 errors do not overflow.
  long double errorSquares = 0;
  long double limitSquares = 0;
  int64_t squares = 0;
};
} // namespace

void Judge::addElement(int64_t index, double device, double reference,
                       const Interval &worst, const Interval &likely,
                       bool signCounts) {
  bool wrongSign = signCounts && device == 0 && reference == 0 &&
                   std::signbit(device) != std::signbit(reference);
  bool same =
      device == reference || (std::isnan(device) && std::isnan(reference));
  bool allowed = worst.contains(device) && !wrongSign;
  bool finite = std::isfinite(reference);
  ++report.checked;
  report.differing += !same || wrongSign;
  report.nonFinite += !finite;
  report.unbounded += worst.low == -kInfinity && worst.high == kInfinity;

  double error = same ? 0 : std::fabs(device - reference);
  double bound = 0;
  if (finite)
    bound = device > reference ? worst.high - reference : reference - worst.low;
  if (!allowed) {
    ++report.failing;
    if (!report.firstFailure)
      report.firstFailure = {getCoordinates(index, shape), device, reference,
                             bound};
    if (!std::isfinite(error) || wrongSign) {
      report.worstError = wrongSign ? report.worstError : kInfinity;
      report.worstRatio = kInfinity;
    }
  }
  if (!std::isfinite(error) || !finite)
    return;
  report.worstError = std::max(report.worstError, error);
  if (error > 0)
    report.worstRatio = std::max(report.worstRatio, error / bound);

  // An element with no finite limit, as at the edge of overflow, would excuse
  // all the others.
  double limit = std::max(likely.high - reference, reference - likely.low);
  if (!std::isfinite(limit))
    return;
  errorSquares += static_cast<long double>(error) * error;
  limitSquares += static_cast<long double>(limit) * limit;
  ++squares;
}

void Judge::add(const Indices &indices, ArrayRef<double> device,
                const Estimates &expected) {
  for (auto [i, reference] : llvm::enumerate(expected.values))
    addElement(indices[i], device[i], reference, expected.worstAt(i),
               expected.likelyAt(i), /*signCounts=*/expected.isExact());
}

Report Judge::finish() {
  if (squares > 0) {
    report.rms = static_cast<double>(std::sqrt(errorSquares / squares));
    report.rmsLimit = static_cast<double>(std::sqrt(limitSquares / squares));
  }
  return report;
}

std::string Report::summary() const {
  std::string line = name + ": ";
  llvm::raw_string_ostream stream(line);
  if (firstFailure)
    stream << failing << " of " << checked
           << " elements are outside their bound; the first, "
           << formatList(firstFailure->index)
           << llvm::format(
                  ", is %.9g where the reference is %.9g and the bound "
                  "%.3g; ",
                  firstFailure->device, firstFailure->reference,
                  firstFailure->bound);
  else if (!passed())
    stream << "the RMS error of " << checked
           << " elements is above its limit; ";
  else
    stream << checked << " elements "
           << (differing == 0 ? "equal the reference" : "within the bound; ");
  if (differing > 0)
    stream << llvm::format(
        "worst error %.3g, worst error/bound %.3g, RMS error "
        "%.3g (limit %.3g)",
        worstError, worstRatio, rms, rmsLimit);
  if (nonFinite > 0)
    stream << "; " << nonFinite << " are NaN or infinite in the reference";
  if (unbounded > 0)
    stream << "; " << unbounded << " have no bound, and so were not checked";
  return line;
}

/// Compares the written elements of `device` with what `expect` gives for them.
static FailureOr<Report>
judgeTensor(std::string name, Location loc, Type elementType,
            ArrayRef<int64_t> shape, const DeviceResult &device,
            function_ref<FailureOr<Estimates>(const Indices &)> expect) {
  const Tensor &values = device.values;
  if (values.getShape() != shape || values.getElementType() != elementType)
    return emitError(loc) << name << " has the shape " << formatList(shape)
                          << " and elements of type " << elementType
                          << ", but the device's has "
                          << formatList(values.getShape()) << " and "
                          << values.getElementType();
  if (!device.written.empty() && std::ssize(device.written) != values.size())
    return emitError(loc) << name << " has " << values.size()
                          << " elements, but its mask has "
                          << device.written.size();

  Judge judge(std::move(name), shape);
  for (int64_t next = 0; next < values.size();) {
    Indices indices;
    for (; next < values.size() && std::ssize(indices) < kSampleSize; ++next)
      if (device.written.empty() || device.written[next])
        indices.push_back(next);
    if (indices.empty())
      break;
    FailureOr<Estimates> expected = expect(indices);
    if (failed(expected))
      return failure();
    judge.add(indices, readElements(values, indices).values, *expected);
  }
  return judge.finish();
}

static FailureOr<Report> judgeValue(std::string name, const Program &program,
                                    Value value, const DeviceResult &device) {
  return judgeTensor(
      std::move(name), value.getLoc(), getElementTypeOrSelf(value),
      program.getShape(value), device,
      [&](const Indices &indices) { return program.sample(value, indices); });
}

static FailureOr<Report> judgePart(std::string name, Location loc,
                                   const Tensor &part,
                                   const DeviceResult &device) {
  return judgeTensor(std::move(name), loc, part.getElementType(),
                     part.getShape(), device, [&](const Indices &indices) {
                       return FailureOr<Estimates>(readElements(part, indices));
                     });
}

static std::string describeValue(Value value) {
  if (auto place = value.getLoc()->findInstanceOf<FileLineColLoc>())
    return "the value at " + place.getFilename().str() + ":" +
           std::to_string(place.getLine()) + ":" +
           std::to_string(place.getColumn());
  return "a value of " + value.getDefiningOp()->getName().getStringRef().str();
}

/// A cast shares its source's buffer, so a device knows only the source.
static Value skipCasts(Value value) {
  while (auto cast = value.getDefiningOp<tensor::CastOp>())
    value = cast.getSource();
  return value;
}

SmallVector<Value> reference::getNeededIntermediates(func::FuncOp function) {
  if (function.isExternal())
    return {};
  llvm::DenseSet<Value> feedsLowp, inexact;
  for (Operation &op : function.front())
    if (isa<QuantizeOp, AssembleOp, AttentionOp, EinsumOp, GroupedEinsumOp,
            GatherOp, UpdateScaleOp, PrepareAttentionOp, AppendOp>(op))
      feedsLowp.insert_range(llvm::map_range(op.getOperands(), skipCasts));

  SmallVector<Value> needed;
  for (Operation &op : function.front()) {
    if (!introducesError(&op) &&
        llvm::none_of(getDataOperands(&op),
                      [&](Value value) { return inexact.contains(value); }))
      continue;
    for (Value result : op.getResults()) {
      if (feedsLowp.contains(result))
        needed.push_back(result);
      else
        inexact.insert(result);
    }
  }
  return needed;
}

FailureOr<SmallVector<Report>>
reference::check(func::FuncOp function, ArrayRef<Tensor> inputs,
                 ArrayRef<DeviceResult> results,
                 ArrayRef<DeviceIntermediate> intermediates, Fp8Cores fp8) {
  llvm::Expected<SmallVector<Slot>> slots = flatten(function.getResultTypes());
  if (!slots)
    return emitError(function.getLoc()) << toString(slots.takeError());
  if (slots->size() != results.size())
    return emitError(function.getLoc())
           << "the function gives " << slots->size() << " tensors, but "
           << results.size() << " were passed to the check";
  auto getReturned = [&](const Slot &slot) {
    return function.front().back().getOperand(slot.owner);
  };

  llvm::DenseMap<Value, DeviceResult> observed;
  for (const DeviceIntermediate &intermediate : intermediates)
    observed[intermediate.value] = {intermediate.values, intermediate.judged};
  SmallVector<Value> needed = getNeededIntermediates(function);

  Program program(/*withIntervals=*/true, fp8);
  SmallVector<Report> reports;
  auto adoptDeviceValues = [&](Operation *op) -> LogicalResult {
    for (Value value : op->getResults()) {
      if (llvm::is_contained(needed, value))
        for (auto [slot, result] : llvm::zip_equal(*slots, results))
          if (result.written.empty() && skipCasts(getReturned(slot)) == value)
            observed.try_emplace(value, result);
      auto found = observed.find(value);
      if (found == observed.end())
        continue;
      FailureOr<Report> report =
          judgeValue(describeValue(value), program, value, found->second);
      if (failed(report))
        return failure();
      reports.push_back(std::move(*report));
      program.store(value, {found->second.values});
    }
    return success();
  };
  if (failed(program.run(function, inputs, adoptDeviceValues)))
    return failure();

  size_t part = 0;
  for (auto [slot, result] : llvm::zip_equal(*slots, results)) {
    Value value = getReturned(slot);
    std::string name = slot.describe("result");
    part = slot.role == PartRole::Codes ? 0 : part + 1;
    // A qtensor is always stored, so materializing it cannot fail.
    FailureOr<Report> report =
        slot.role ? judgePart(name, value.getLoc(),
                              (*program.materialize(value))[part], result)
                  : judgeValue(name, program, value, result);
    if (failed(report))
      return failure();
    reports.push_back(std::move(*report));
  }
  return reports;
}
