//===- Tokens.cpp - What makes an attention's operands --------------------===//

#include "Steps.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <map>

using namespace mlir;

namespace lowp::to_linalg {

using LabelMap = std::map<char, Scalar>;

static Scalars pickLabels(const LabelMap &known, StringRef labels) {
  return llvm::map_to_vector<4>(labels,
                                [&](char label) { return known.at(label); });
}

static LabelMap labelAll(StringRef labels, ArrayRef<Scalar> values) {
  LabelMap known;
  for (auto [label, value] : llvm::zip_equal(labels, values))
    known[label] = value;
  return known;
}

static Value codesOrTensor(Builder &b, Value value) {
  return isa<QTensorType>(value.getType())
             ? Parts::of(b, value)[PartRole::Codes]
             : value;
}

static LabelMap requireAgreement(Builder &b, ArrayRef<LabelledValue> operands) {
  LabelMap sizes;
  for (const LabelledValue &term : operands)
    for (auto [label, size] :
         llvm::zip_equal(term.labels, sizesOf(b, codesOrTensor(b, term.value))))
      if (auto [known, isNew] = sizes.try_emplace(label, size); !isNew)
        require(size.equals(known->second),
                term.name + " gives the axis '" + Twine(label) +
                    "' another size than an earlier operand");
  return sizes;
}

static Parts quantizeNow(Builder &b, QTensorType type, Value values,
                         Value scales) {
  auto op = QuantizeOp::create(b, Type(type), values, scales, Value(), Value(),
                               scales ? RuleAttr()
                                      : b.getAttr<RuleAttr>(Rule::AbsMax));
  Value result = lower(b, op);
  op.erase();
  return Parts::of(b, result);
}

//===----------------------------------------------------------------------===//
// lowp.prepare_attention
//===----------------------------------------------------------------------===//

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
    return quantizeNow(b, type, x, Value()).assemble(b);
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
                   LabelMap at =
                       labelAll(labels, loopIndices(b, std::ssize(labels)));
                   return Scalars{
                       compute(elements[0], at).unless(positionOf(at) < 0, 0)};
                 })[0];
  }

  RankedTensorType dynamicType(size_t rank, Type element) const {
    return RankedTensorType::get(
        SmallVector<int64_t>(rank, ShapedType::kDynamic), element);
  }

  Value make(StringRef axes, Type element,
             function_ref<Scalar(const LabelMap &)> compute) const {
    return tabulate(b, dynamicType(axes.size(), element),
                    pickLabels(sizes, axes), {}, [&](ArrayRef<Scalar>) {
                      return Scalars{compute(
                          labelAll(axes, loopIndices(b, std::ssize(axes))))};
                    })[0];
  }

  /// Adds each `length` neighbours along the last axis in order, from 0.
  Value sumRuns(Value terms, Scalar length, bool keepsAxis) const {
    Scalars shape = sizesOf(b, terms);
    Scalar count = shape.pop_back_val();
    if (keepsAxis)
      shape.push_back((count + length - 1) / length);
    Type element = getElementTypeOrSelf(terms);
    Scalar zero = element.isF32() ? Scalar::real(b, element, 0)
                                  : Scalar::integer(b, element, 0);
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

//===----------------------------------------------------------------------===//
// lowp.append
//===----------------------------------------------------------------------===//

/// For each row of each page, the last token that goes there, or -1.
static Value findWriters(Builder &b, AppendOp op, const LabelMap &sizes) {
  auto type = RankedTensorType::get(
      {ShapedType::kDynamic, ShapedType::kDynamic}, b.getI64Type());
  AffineMap all = b.getMultiDimIdentityMap(3);
  return buildGeneric(
      b, op.getSlots(),
      filledTensor(type, pickLabels(sizes, "pr"),
                   Scalar::integer(b, b.getI64Type(), -1)),
      {all.getMinorSubMap(1), all.getMajorSubMap(2)}, [&](ArrayRef<Scalar> x) {
        Scalars at = loopIndices(b, 3);
        return Scalars{x[1].unless(
            x[0].to(b.getIndexType()).equals(at[0] * sizes.at('r') + at[1]),
            at[2].to(x[1].type()).max(x[1]))};
      })[0];
}

Value lower(Builder &b, AppendOp op) {
  LabelMap sizes = requireAgreement(b, op.getTerms());
  Value writers = findWriters(b, op, sizes), tokens = op.getTokens();
  // With a token more, there is one to read for a slot that keeps its own.
  Scalars padded = pickLabels(sizes, "tgd");
  padded[0] = padded[0] + 1;
  SmallVector<int64_t> shape(op.getTokens().getType().getShape());
  shape[0] = ShapedType::kDynamic;
  Value room = filledTensor(op.getTokens().getType().clone(shape), padded,
                            Scalar::real(b, getElementTypeOrSelf(tokens), 0));
  SmallVector<OpFoldResult> zeros(3, b.getIndexAttr(0)),
      ones(3, b.getIndexAttr(1));
  tokens = tensor::InsertSliceOp::create(
      b, tokens, room, zeros, tensor::getMixedSizes(b, b.getLoc(), tokens),
      ones);

  Value old = codesOrTensor(b, op.getCache());
  auto writerAt = [&](ArrayRef<Scalar> at) {
    return elementAt(b, writers, at.take_front(2)).to(b.getIndexType());
  };
  Type element = isa<QTensorType>(op.getType()) ? b.getF32Type()
                                                : getElementTypeOrSelf(old);
  Value placed = tabulate(
      b, withElements(old.getType(), element), sizesOf(b, old), {},
      [&](ArrayRef<Scalar>) {
        Scalars at = loopIndices(b, 4);
        return Scalars{elementAt(b, tokens, {writerAt(at).max(0), at[2], at[3]})
                           .to(b.getF32Type())
                           .to(element)};
      })[0];
  auto merge = [&](Value kept, Value fresh) {
    return tabulate(b, kept.getType(), sizesOf(b, kept), {kept, fresh},
                    [&](ArrayRef<Scalar> x) {
                      return Scalars{
                          x[0].unless(writerAt(loopIndices(b, 2)) >= 0, x[1])};
                    })[0];
  };
  auto type = dyn_cast<QTensorType>(op.getType());
  if (!type)
    return merge(old, placed);
  Parts parts = Parts::of(b, op.getCache());
  Parts fresh = quantizeNow(b, type, placed,
                            op.getRule() ? Value() : parts[PartRole::Scale]);
  parts[PartRole::Codes] = merge(old, fresh[PartRole::Codes]);
  if (op.getRule())
    parts[PartRole::Scale] =
        merge(parts[PartRole::Scale], fresh[PartRole::Scale]);
  return parts.assemble(b);
}

} // namespace lowp::to_linalg
