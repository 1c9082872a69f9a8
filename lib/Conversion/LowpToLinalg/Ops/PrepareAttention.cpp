//===- PrepareAttention.cpp - Rotates, smooths and quantizes tokens -------===//

#include "Labels.h"
#include "Ops.h"

#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;

namespace lowp::to_linalg {

namespace {
/// The steps on one of q, k and v, each of which gives an f32 tensor.
class TokenSteps {
public:
  TokenSteps(Builder &b, const LabelledValue &term, Value positions,
             const LabelMap &sizes)
      : b(b), labels(term.labels), positions(positions), sizes(sizes),
        x(term.value) {
    remake(
        [&](Scalar own, const LabelMap &) { return own.to(b.getF32Type()); });
  }

  void turnPairs(PrepareAttentionOp op) {
    int64_t pairs = op.getCos().getType().getDimSize(1);
    remake([&](Scalar own, const LabelMap &at) {
      Scalar channel = at.at('d').min(2 * pairs - 1);
      Scalar isSecond =
          op.getInterleaved() ? (channel & 1).equals(1) : channel >= pairs;
      Scalar angle = op.getInterleaved()
                         ? channel >> 1
                         : channel.unless(isSecond, channel - pairs);
      Scalar other = channelOf(
          at, op.getInterleaved() ? channel ^ 1
                                  : (channel + pairs).unless(isSecond, angle));
      Scalar row =
          positionOf(at).to(b.getIndexType()).clamp(0, sizes.at('t') - 1);
      auto entry = [&](Value table) {
        return elementAt(b, table, {row, angle}).to(b.getF32Type());
      };
      Scalar straight = own * entry(op.getCos()),
             crossed = other * entry(op.getSin());
      return (straight - crossed)
          .unless(isSecond, straight + crossed)
          .unless(at.at('d') >= 2 * pairs, own);
    });
  }

  void mixChannels() {
    int64_t depth = getTensorShape(x.getType()).back(), order = depth & -depth;
    for (int64_t bit = 1; bit < order; bit *= 2)
      remake([&](Scalar own, const LabelMap &at) {
        Scalar other = channelOf(at, at.at('d') ^ bit);
        return (other - own).unless((at.at('d') & bit).equals(0), own + other);
      });
    remake([&](Scalar own, const LabelMap &) {
      return own * (1 / std::sqrt(order));
    });
  }

  /// Returns the mean, whose axes are `meanLabels`.
  Value smooth(Type type, StringRef meanLabels) {
    std::string keys = meanLabels.str() + 'n';
    auto sumOf = [&](Type element,
                     function_ref<Scalar(const LabelMap &)> term) {
      Value terms = make(keys, element, term);
      for (int64_t run :
           {PrepareAttentionOp::kRunKeys, PrepareAttentionOp::kChunkRuns})
        terms = sumRuns(terms, Scalar::index(b, run), /*keepsAxis=*/true);
      return sumRuns(terms, sizesOf(b, terms).back(), /*keepsAxis=*/false);
    };
    Value totals = sumOf(b.getF32Type(), [&](const LabelMap &at) {
      return elementAt(b, x, pickLabels(at, labels));
    });
    Value counts = sumOf(b.getI32Type(), [&](const LabelMap &at) {
      return (positionOf(at) >= 0).zeroExtend(b.getI32Type());
    });
    Value mean = tabulate(
        b, type, pickLabels(sizes, meanLabels), {}, [&](ArrayRef<Scalar>) {
          Scalars at = loopIndices(b, std::ssize(meanLabels));
          Scalar quotient = elementAt(b, totals, at) /
                            elementAt(b, counts, at).to(b.getF32Type());
          return Scalars{
              quotient.like(0).unless(quotient.isFinite(), quotient)};
        })[0];
    remake([&](Scalar own, const LabelMap &at) {
      return own - elementAt(b, mean, pickLabels(at, meanLabels));
    });
    return mean;
  }

  Value finish(QTensorType type) {
    return quantizeToParts(b, type, x, Value()).assemble(b);
  }

private:
  Scalar positionOf(const LabelMap &at) const {
    if (!positions)
      return Scalar::integer(b, b.getI32Type(), 0);
    std::string own = labels.contains('b') ? "b" : "";
    return elementAt(b, positions,
                     pickLabels(at, own + (labels.contains('s') ? 's' : 'n')));
  }

  Scalar channelOf(LabelMap at, Scalar channel) const {
    at['d'] = channel;
    return elementAt(b, x, pickLabels(at, labels));
  }

  /// Absent tokens stay zeros.
  void remake(function_ref<Scalar(Scalar, const LabelMap &)> compute) {
    x = tabulate(b, withElements(x.getType(), b.getF32Type()),
                 pickLabels(sizes, labels), x, [&](ArrayRef<Scalar> elements) {
                   LabelMap at = labelLoops(b, labels);
                   return Scalars{
                       compute(elements[0], at).unless(positionOf(at) < 0, 0)};
                 })[0];
  }

  Value make(StringRef axes, Type element,
             function_ref<Scalar(const LabelMap &)> compute) const {
    return tabulate(b, dynamicType(axes.size(), element),
                    pickLabels(sizes, axes), {}, [&](ArrayRef<Scalar>) {
                      return Scalars{compute(labelLoops(b, axes))};
                    })[0];
  }

  /// Adds each `length` neighbours along the last axis in order, from 0.
  Value sumRuns(Value terms, Scalar length, bool keepsAxis) const {
    Scalars shape = sizesOf(b, terms);
    Scalar count = shape.pop_back_val();
    if (keepsAxis)
      shape.push_back((count + length - 1) / length);
    Type element = getElementTypeOrSelf(terms);
    Scalar zero = Scalar::zero(b, element);
    Value start = filledTensor(dynamicType(shape.size(), element), shape, zero);
    AffineMap all = b.getMultiDimIdentityMap(shape.size() + 1);
    Value steps = filledTensor(dynamicType(1, element), length, zero);
    return buildGeneric(
        b, steps, start,
        {all.getMinorSubMap(1), all.getMajorSubMap(shape.size())},
        [&](ArrayRef<Scalar> elements) {
          Scalars at = loopIndices(b, std::ssize(shape) + 1);
          Scalar index = at.pop_back_val();
          if (keepsAxis)
            index = index + at.pop_back_val() * length;
          at.push_back(index.min(count - 1));
          return Scalars{elements[1] +
                         elementAt(b, terms, at).unless(index >= count, 0)};
        })[0];
  }

  Builder &b;
  StringRef labels;
  Value positions;
  const LabelMap &sizes;
  Value x;
};
} // namespace

SmallVector<Value> lower(Builder &b, PrepareAttentionOp op) {
  SmallVector<LabelledValue> terms = op.getTerms();
  LabelMap sizes =
      requireAgreement(b, ArrayRef(terms).take_front(op.getNumOperands()));
  if (op.getCos())
    require(sizes.at('t') > 0, "cos and sin have no rows");
  SmallVector<Value> results(op.getNumResults(), op.getV());
  for (unsigned which : {0, 1, 2}) {
    auto format = dyn_cast<QTensorType>(op.getResult(which).getType());
    if (!format)
      continue;
    TokenSteps steps(b, terms[which],
                     which == 0 ? op.getQueryPositions() : op.getKeyPositions(),
                     sizes);
    if (which != 2 && op.getCos())
      steps.turnPairs(op);
    if (which != 2 && op.getHadamard())
      steps.mixChannels();
    if (which == 1 && op.getMean())
      results.back() =
          steps.smooth(op.getMean().getType(), terms.back().labels);
    results[which] = steps.finish(format);
  }
  return results;
}

} // namespace lowp::to_linalg
