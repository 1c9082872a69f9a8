//===- TensorCores.cpp - A product of two terms as a matmul ---------------===//
//
// A matmul takes a 16-bit x as it is, and a narrow one whose blocks suit the
// tensor cores. Any other x is widened to 16 bits by a kernel of its own, if
// its type proves that to be exact.
//
//===----------------------------------------------------------------------===//

#include "TensorCores.h"

#include "lowp/Dialect/Plan/IR/Schedule.h"
#include "lowp/Dialect/Plan/IR/WeightSource.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;

namespace lowp::plan {

//===----------------------------------------------------------------------===//
// Exact widening
//===----------------------------------------------------------------------===//

namespace {
/// Numbers of at most `bits` significant bits that are multiples of `step`, and
/// whose magnitude is at most `largest`.
struct NumberSet {
  int64_t bits;
  double step, largest;
};
} // namespace

static NumberSet floatsOf(Type type) {
  const llvm::fltSemantics &format = cast<FloatType>(type).getFloatSemantics();
  auto precision = static_cast<int>(APFloat::semanticsPrecision(format));
  return {precision,
          std::exp2(APFloat::semanticsMinExponent(format) - precision + 1),
          APFloat::getLargest(format).convertToDouble()};
}

/// The values of `code - zero`. A zero point may be null.
static NumberSet differencesOf(Type code, Type zero) {
  if (isa<FloatType>(code))
    return floatsOf(code);
  CodeRange codes = getCodeRange(code);
  CodeRange zeros = zero ? getCodeRange(zero) : CodeRange{0, 0};
  int64_t largest = std::max(codes.max - zeros.min, zeros.max - codes.min);
  return {llvm::Log2_64_Ceil(largest), 1, static_cast<double>(largest)};
}

/// Whether `half` holds each value of `operand`, apart from its outer scales.
static bool fitsHalf(Type operand, OuterScales outer, Type half) {
  auto type = dyn_cast<QTensorType>(operand);
  Type code = type ? type.getCodeType() : getElementTypeOrSelf(operand);
  Type zero = type ? type.getZeroType() : Type();
  if (code.getIntOrFloatBitWidth() > 8 || isa_and_present<FloatType>(zero) ||
      (type &&
       (type.getOffsetType() || (type.getGlobalType() && !outer.global))))
    return false;
  NumberSet values = differencesOf(code, zero), held = floatsOf(half);
  if (type && !outer.scale) {
    NumberSet scales = floatsOf(type.getScaleType());
    values = {values.bits + (scales.bits == 1 ? 0 : scales.bits),
              values.step * scales.step, values.largest * scales.largest};
  }
  // Such a value overflows bf16 only if it overflows f32, and so any kernel.
  return values.bits <= held.bits && values.step >= held.step &&
         (half.isBF16() || values.largest <= held.largest);
}

static int64_t codeBitsOf(Value operand) {
  auto type = dyn_cast<QTensorType>(operand.getType());
  return (type ? type.getCodeType() : getElementTypeOrSelf(operand))
      .getIntOrFloatBitWidth();
}

static bool isHalfFloat(Type type) { return type.isF16() || type.isBF16(); }

//===----------------------------------------------------------------------===//
// One choice of x and w
//===----------------------------------------------------------------------===//

/// Costs are in multiply-adds on a CUDA core. These are estimates from
/// published peaks, and only choose between right answers.
static constexpr double kTensorCoreCost = 1.0 / 32;
/// To write an element and read it again.
static constexpr double kWidenedElementCost = 4, kStoredSumCost = 12;
/// Less than this is lost in the cost of a launch.
static constexpr double kNegligibleCost = 0x1p17;

namespace {
class MatmulForm {
public:
  /// With `asPair`, x stays narrow.
  MatmulForm(const PairProduct &product, unsigned wIndex, bool asPair)
      : product(product), equation(product.equation),
        x(product.terms[1 - wIndex]), w(product.terms[wIndex]), asPair(asPair) {
    // Each role follows the order of the operand that a kernel streams for it.
    std::string inX = x.labels(), inW = w.labels();
    k = differenceOf(intersectionOf(inW, inX), product.output);
    batch = differenceOf(intersectionOf(inX, inW), k);
    m = differenceOf(inX, inW);
    n = differenceOf(inW, inX);
    kept = unionOf(product.output, m + n);
    outer = OuterScales::of(x.value.getType(), x.mapFrom(batch + m + k),
                            batch.size() + m.size());
    half = chooseHalf();
  }

  bool isMatrixProduct() const { return !k.empty() && !(m + n).empty(); }
  bool widens() const {
    return !asPair && half != getElementTypeOrSelf(x.value);
  }

  bool widensWeights() const { return widens() && findWeight(x.value); }

  /// Of two forms, the one with the lesser rank is tried first.
  auto rank() const {
    bool quantized = isa<QTensorType>(w.value.getType());
    double cost = widens() && !product.batchInvariant
                      ? volumeOf(equation, x.labels())
                      : 0;
    // Any instruction can take a decoded w, and stores run along n.
    if (asPair)
      return std::tuple(false, false, !findWeight(w.value),
                        static_cast<double>(codeBitsOf(w.value)),
                        product.output.empty() ||
                            !StringRef(n).contains(product.output.back()));
    return std::tuple(!half, widens(), !findWeight(w.value), cost, !quantized);
  }

  /// What the types and labels alone show.
  std::string findObstacle() const {
    if (k.empty())
      return "it sums over no axis that both operands have";
    if (product.accumulator.isF64() && !isIntegerProduct())
      return "an f64 operand needs f64 sums; make the operands f16 or bf16";
    if (asPair && product.accumulator.isF64())
      return kSumsMayWrap.str();
    if (!half && !asPair)
      return llvm::formatv(
          "no 16-bit float holds both {0} and {1} exactly; convert or "
          "dequantize one to f16 or bf16, and make the other that type, a "
          "narrow type or a qtensor",
          product.terms[0].value.getType(), product.terms[1].value.getType());
    if (isIntegerProduct() && !asPair &&
        largestIntegerSum({x.value.getType(), w.value.getType()},
                          volumeOf(equation, k, INT32_MAX)) > 0x1p24)
      return "its integer sums may pass 2^24, where f32 would round them; make "
             "the summed sizes static and smaller, or one operand f16 if "
             "rounding is acceptable";
    if (std::ssize(kept) > kMaxRank)
      return "too many labels are summed in one operand only; sum them in an "
             "einsum of their own";
    for (const Term *term : {&w, &x})
      if ((term == &w || asPair) && term->hasDiagonal() &&
          !getDiagonalType(term->value.getType(),
                           term->mapFrom(term->labels())))
        return "its diagonal crosses blocks or global scales; give both axes "
               "one block size, or dequantize first";
    return {};
  }

  bool isWorthwhile() const {
    if (product.schedule || product.batchInvariant)
      return true;
    auto volume = [&](StringRef labels) { return volumeOf(equation, labels); };
    auto padded = [&](StringRef labels, double unit) {
      return std::ceil(volume(labels) / unit) * unit;
    };
    double cost = kTensorCoreCost * volume(batch) * padded(m, 8) *
                  padded(n, kRecordRows) * padded(k, kRecordDepth);
    if (widens())
      cost += kWidenedElementCost * volume(x.labels());
    if (!isFinal())
      cost += kStoredSumCost * volume(kept);
    double onCudaCores = volume(unionOf(product.output, k)) +
                         volume(x.labels()) + volume(w.labels());
    if (widens() || k.size() > 1 || kept != product.output ||
        (asPair && !isMatrixProduct()))
      return cost < onCudaCores;
    // The kernel was made for this form, packs weights and takes an epilogue,
    // so it is given up only for a clear gain.
    return isWeightArgument(w.value) || isDerivedWeight(w.value) ||
           cost < kNegligibleCost || cost < 2 * onCudaCores;
  }

  MatmulAttempt build(ImplicitLocOpBuilder &b) const {
    SmallVector<Operation *> made;
    Term rows = x, columns = viewDiagonal(b, w, made), factors;
    if (widens()) {
      auto widen = buildWiden(b);
      made.push_back(widen);
      rows = {widen.getValues(), batch + m + k};
      factors = {widen.getFactors(), batch + m};
    } else {
      rows = viewDiagonal(b, x, made);
    }
    MatmulOp matmul = buildMatmul(b, rows, columns, factors);
    made.push_back(matmul);

    std::string obstacle = suitsTensorCores(matmul, product.onCpu);
    if (!obstacle.empty()) {
      for (Operation *op : llvm::reverse(made))
        op->erase();
      return {{},
              obstacle +
                  "; quantize them so, or dequantize them to 16 bits first"};
    }
    return {{matmul.getResult(), kept}, {}};
  }

private:
  bool isIntegerProduct() const {
    return getElementTypeOrSelf(x.value).isInteger() &&
           getElementTypeOrSelf(w.value).isInteger();
  }

  /// The compute type, or null if none is exact.
  Type chooseHalf() const {
    Type ofX = getElementTypeOrSelf(x.value);
    Type ofW = getElementTypeOrSelf(w.value);
    bool decoded = isa<QTensorType>(ofW) || ofW.getIntOrFloatBitWidth() <= 8;
    if (product.onCpu && equation.getNumOperands() == 2 && ofX.isF32() &&
        (decoded || ofW.isF32() || isHalfFloat(ofW)))
      return ofX;
    Builder b(ofX.getContext());
    for (Type type : {b.getF16Type(), b.getBF16Type()})
      if ((decoded || ofW == type) &&
          (isHalfFloat(ofX) ? ofX == type
                            : fitsHalf(x.value.getType(), outer, type)))
        return type;
    return {};
  }

  /// Whether the matmul can give the step's result itself.
  bool isFinal() const {
    return kept == product.output && !product.type.getElementType().isF64();
  }

  RankedTensorType tensorOf(StringRef labels, Type element) const {
    return RankedTensorType::get(shapeOf(equation, labels), element);
  }

  static Term viewDiagonal(ImplicitLocOpBuilder &b, const Term &term,
                           SmallVectorImpl<Operation *> &made) {
    if (!term.hasDiagonal())
      return term;
    AffineMap map = term.mapFrom(term.labels());
    auto op = DiagonalOp::create(b, getDiagonalType(term.value.getType(), map),
                                 term.value, map);
    made.push_back(op);
    return {op.getResult(), term.labels()};
  }

  /// It also puts the axes in the order that the matmul reads in place.
  WidenOp buildWiden(ImplicitLocOpBuilder &b) const {
    std::string loops = batch + m + k;
    Type factors = outer.any() ? tensorOf(batch + m, b.getF32Type()) : Type();
    return WidenOp::create(b, tensorOf(loops, half), factors, x.value,
                           x.mapFrom(loops), k.size());
  }

  MatmulOp buildMatmul(ImplicitLocOpBuilder &b, const Term &rows,
                       const Term &columns, const Term &factors) const {
    auto axesOf = [](StringRef role, StringRef axes) {
      return llvm::map_to_vector(role, [&](char label) {
        return static_cast<int64_t>(axes.find(label));
      });
    };
    // An axis that broadcasts is a free one that the result lacks.
    auto freeAxesOf = [&](StringRef role, StringRef axes) {
      SmallVector<int64_t> found;
      for (auto [axis, label] : llvm::enumerate(axes))
        if (label == kBroadcastAxis)
          found.push_back(static_cast<int64_t>(axis));
      llvm::append_range(found, axesOf(role, axes));
      return found;
    };
    Type partial = isIntegerProduct() ? Type(b.getI32Type()) : b.getF32Type();
    RankedTensorType type = isFinal() ? product.type : tensorOf(kept, partial);
    SmallVector<Value> inputs;
    SmallVector<AffineMap> maps;
    if (factors.value) {
      inputs.push_back(factors.value);
      maps.push_back(factors.mapFrom(kept));
    }
    auto matmul = MatmulOp::create(
        b, type, rows.value, columns.value, /*second_w=*/Value(),
        /*groups=*/Value(), inputs, axesOf(batch, rows.axes),
        freeAxesOf(m, rows.axes), axesOf(k, rows.axes),
        axesOf(batch, columns.axes), freeAxesOf(n, columns.axes),
        axesOf(k, columns.axes), axesOf(batch, kept), axesOf(m, kept),
        axesOf(n, kept), b.getAffineMapArrayAttr(maps), GroupingAttr(),
        chooseAccumulate(), product.batchInvariant);
    if (product.schedule)
      matmul->setAttr(kScheduleAttrName, product.schedule);
    beginEpilogue(matmul);
    return matmul;
  }

  /// The bound allows for short FP8 sums only where they are the whole einsum.
  AccumulateAttr chooseAccumulate() const {
    if (asPair && !isIntegerProduct() &&
        (equation.getNumOperands() > 2 ||
         k.size() != equation.getContractedLabels().size()))
      return AccumulateAttr::get(product.type.getContext(), Accumulate::Exact);
    return product.accumulate;
  }

  const PairProduct &product;
  const Equation &equation;
  const Term &x, &w;
  bool asPair;
  std::string batch, m, n, k;
  /// The output's labels, then those that are summed in one operand only.
  std::string kept;
  OuterScales outer;
  Type half;
};
} // namespace

void beginEpilogue(MatmulOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Block *body = b.createBlock(&op.getEpilogue());
  Value sum = body->addArgument(op.getSumType(), b.getLoc());
  if (!op.getEpilogueInputs().empty())
    sum = arith::MulFOp::create(b, sum,
                                body->addArgument(b.getF32Type(), b.getLoc()));
  if (Type element = op.getType().getElementType(); element != sum.getType()) {
    if (element.isInteger())
      sum = arith::FPToSIOp::create(b, element, sum);
    else if (sum.getType().isInteger())
      sum = arith::SIToFPOp::create(b, element, sum);
    else
      sum = arith::TruncFOp::create(b, element, sum);
  }
  YieldOp::create(b, sum);
}

MatmulAttempt tryMatmul(ImplicitLocOpBuilder &b, const PairProduct &product) {
  MatmulForm usual(product, 1, false), swapped(product, 0, false);
  MatmulForm pair(product, 1, true), swappedPair(product, 0, true);
  SmallVector<const MatmulForm *> forms;
  if (codeBitsOf(product.terms[0].value) <= 8 &&
      codeBitsOf(product.terms[1].value) <= 8)
    forms.push_back(swappedPair.rank() < pair.rank() ? &swappedPair : &pair);
  if (swapped.rank() < usual.rank())
    forms.append({&swapped, &usual});
  else
    forms.append({&usual, &swapped});

  std::optional<std::string> firstObstacle;
  for (const MatmulForm *form : forms) {
    MatmulAttempt attempt{{}, form->findObstacle()};
    if (attempt.obstacle.empty() && form->isWorthwhile())
      attempt = form->build(b);
    if (attempt.result.value && form->widensWeights())
      emitRemark(b.getLoc())
          << "an operand marked {lowp.weight} is widened to 16 bits on every "
             "call, and not packed once; to avoid that, make the other operand "
             "f16 or bf16, and any blocks along the summed axis a multiple of "
             "16";
    if (attempt.result.value)
      return attempt;
    if (!firstObstacle)
      firstObstacle = attempt.obstacle;
  }
  if (usual.isMatrixProduct() || product.schedule)
    return {{}, firstObstacle.value_or("")};
  return {};
}

} // namespace lowp::plan
