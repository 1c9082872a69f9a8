//===- Attention.cpp - An attention becomes a softmax between products ----===//
//
// It stores the logit of each query and key, in f32. All its tensors start with
// the axes of q but the last, which are the rows.
//
//===----------------------------------------------------------------------===//

#include "Labels.h"
#include "Ops.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <map>

using namespace mlir;

namespace lowp::to_linalg {

namespace {
class AttentionLowering {
public:
  AttentionLowering(Builder &b, AttentionOp op);
  SmallVector<Value> emit();

private:
  /// An index for some of the labels.
  using Point = LabelMap;
  /// Where a sequence's queries or keys start, and how many it has.
  struct Range {
    Scalar first, count;
  };

  void addOperand(const AttentionOp::Term &term);
  void requireSize(const AttentionOp::Term &term, char label, Scalar size);
  bool has(StringRef name) const { return tensors.contains(name); }
  Scalar index(int64_t number) { return Scalar::index(b, number); }
  Scalar real(double number) { return Scalar::real(b, f32, number); }

  Scalar read(StringRef name, const Point &point);
  /// A tensor with axes `labels`, each of whose elements starts as `start` and
  /// goes through `step` for every index of `summed`, which may be empty.
  Value fold(StringRef labels, StringRef summed, Scalar start,
             function_ref<Scalar(Point &, Scalar)> step);
  void define(StringRef name, const std::string &labels, StringRef summed,
              Scalar start, function_ref<Scalar(Point &, Scalar)> step) {
    tensors[name] = {fold(labels, summed, start, step), labels};
  }

  void orderStarts(StringRef name, char tokens);
  /// Sets the point's sequence, and says whether its query exists.
  Scalar findSequence(Point &point);
  Range findRange(StringRef starts, StringRef lengths, Scalar room,
                  const Point &point);
  Scalar findKey(Point &point);
  /// Sets the labels of k and v from "places", and says whether that is hidden.
  Scalar placeKey(Point &point);
  Scalar finishLogit(Point &point);

  Builder &b;
  AttentionOp op;
  Type f32;
  std::map<StringRef, std::pair<Value, std::string>> tensors;
  LabelMap sizes;
};
} // namespace

AttentionLowering::AttentionLowering(Builder &b, AttentionOp op)
    : b(b), op(op), f32(b.getF32Type()) {
  for (const AttentionOp::Term &term : op.getTerms()) {
    if (term.value.getDefiningOp() != op) {
      addOperand(term);
      continue;
    }
    for (auto [label, size] :
         llvm::zip_equal(term.labels, getTensorShape(term.value.getType())))
      if (ShapedType::isStatic(size))
        requireSize(term, label, index(size));
  }
  Scalar heads = sizes.at('h'), keyHeads = sizes.at('g');
  require((keyHeads > 0) & (sizes.at('d') > 0) & (sizes.at('e') > 0) &
              (heads / keyHeads.max(1) * keyHeads).equals(heads),
          "an attention's query heads must be a multiple of its key heads, and "
          "no head may be empty");
  // 'j' counts the keys that a sequence has room for.
  Scalar room =
      op.getPages()
          ? (sizes.at('c') * sizes.at('r')).unless(sizes.at('p').equals(0), 0)
          : sizes.at('n');
  sizes['j'] = room.unless(sizes.at('b').equals(0), 0);
}

void AttentionLowering::addOperand(const AttentionOp::Term &term) {
  Value tensor = toPlainOperand(b, term.value, f32);
  tensors[term.name] = {tensor, term.labels};
  for (auto [label, size] : llvm::zip_equal(term.labels, sizesOf(b, tensor))) {
    if (label == AttentionOp::kStartsLabel) {
      require(size > 0, term.name + " of an attention has no entry");
      requireSize(term, 'b', size - 1);
    }
    requireSize(term, label, size);
  }
}

void AttentionLowering::requireSize(const AttentionOp::Term &term, char label,
                                    Scalar size) {
  if (auto [known, isNew] = sizes.try_emplace(label, size); !isNew)
    require(size.equals(known->second),
            "the size '" + Twine(label) + "' of " + term.name +
                " differs from the attention's others");
}

Scalar AttentionLowering::read(StringRef name, const Point &point) {
  const auto &[tensor, labels] = tensors.at(name);
  Scalar element =
      elementAt(b, tensor, llvm::map_to_vector(labels, [&](char label) {
                  return point.contains(label) ? point.at(label) : index(0);
                }));
  return element.type().isInteger(64) ? element.to(b.getIndexType()) : element;
}

Value AttentionLowering::fold(StringRef labels, StringRef summed, Scalar start,
                              function_ref<Scalar(Point &, Scalar)> step) {
  std::string all = (labels + summed).str();
  AffineMap loops = b.getMultiDimIdentityMap(all.size());
  SmallVector<AffineMap> maps = {loops.getMajorSubMap(labels.size())};
  // Only an operand can give a loop its size.
  SmallVector<Value> inputs;
  if (!summed.empty()) {
    inputs.push_back(filledTensor(dynamicType(summed.size(), f32),
                                  pickLabels(sizes, summed), real(0)));
    maps.insert(maps.begin(), loops.getMinorSubMap(summed.size()));
  }
  // IREE takes no tensor of indices.
  Type stored = start.type().isIndex() ? b.getI64Type() : start.type();
  Value output = filledTensor(dynamicType(labels.size(), stored),
                              pickLabels(sizes, labels), start.to(stored));
  return buildGeneric(b, inputs, output, maps, [&](ArrayRef<Scalar> elements) {
    Point point = labelLoops(b, all);
    return Scalars{step(point, elements.back().to(start.type())).to(stored)};
  })[0];
}

void AttentionLowering::orderStarts(StringRef name, char tokens) {
  constexpr char kEntry = AttentionOp::kStartsLabel;
  sizes['i'] = sizes.at(kEntry);
  define(name, {kEntry}, "i", index(0), [&](Point &point, Scalar most) {
    Scalar entry = read(name, {{kEntry, point['i']}}).to(most.type());
    return most.max(entry.min(sizes.at(tokens)))
        .unless(point['i'] > point[kEntry], most);
  });
}

Scalar AttentionLowering::findSequence(Point &point) {
  if (!op.isPacked())
    return point['s'] <
           findRange("query_starts", "query_lengths", sizes.at('s'), point)
               .count;
  Scalar begun = read("begun", point);
  point['b'] = begun.min(sizes.at('b')).max(1) - 1;
  return (begun > 0) & (begun <= sizes.at('b'));
}

AttentionLowering::Range AttentionLowering::findRange(StringRef starts,
                                                      StringRef lengths,
                                                      Scalar room,
                                                      const Point &point) {
  if (has(lengths))
    return {index(0), read(lengths, point).to(room.type()).clamp(0, room)};
  if (!has(starts))
    return {index(0), room};
  Scalar first = read(starts, {{AttentionOp::kStartsLabel, point.at('b')}});
  return {first,
          read(starts, {{AttentionOp::kStartsLabel, point.at('b') + 1}}) -
              first};
}

/// Key 'j' of the point's sequence, among all keys or all rows of pages, or -1
/// if the query does not see it.
Scalar AttentionLowering::findKey(Point &point) {
  Scalar seen = findSequence(point), key = point['j'];
  Range queries =
      findRange("query_starts", "query_lengths", sizes.at('s'), point);
  Range keys = findRange("key_starts", "key_lengths", sizes.at('j'), point);
  Scalar after = key - (point['s'] - queries.first);
  if (op.getMask() != Mask::CausalTopLeft)
    after = after - (keys.count - queries.count);
  seen = seen & (key < keys.count);
  if (op.getMask().value_or(Mask::None) != Mask::None)
    seen = seen & (after <= 0);
  if (DenseI64ArrayAttr window = op.getWindowAttr()) {
    if (window[0] >= 0)
      seen = seen & (after >= -window[0]);
    if (window[1] >= 0)
      seen = seen & (after <= window[1]);
  }
  if (has("bias")) {
    point['n'] = key;
    Scalar bias = read("bias", point);
    seen = seen &
           (bias.type().isInteger() ? bias : (bias > -INFINITY) | bias.isNaN());
  }
  Scalar place = keys.first + key;
  if (has("pages")) {
    Scalar rows = sizes.at('r');
    point['c'] = key / rows;
    Scalar page =
        read("pages", point).to(key.type()).clamp(0, sizes.at('p') - 1);
    place = (page - point['c']) * rows + key;
  }
  return index(-1).unless(seen, place);
}

Scalar AttentionLowering::placeKey(Point &point) {
  Scalar place = read("places", point), key = place.max(0);
  point['g'] = point['h'] / (sizes.at('h') / sizes.at('g'));
  point['n'] = key;
  if (has("pages")) {
    point['p'] = key / sizes.at('r');
    point['r'] = key - point['p'] * sizes.at('r');
  }
  return place < 0;
}

template <typename MathOp>
static Scalar applyMath(Scalar x) {
  return {x.builder(), MathOp::create(x.builder(), Value(x))};
}

Scalar AttentionLowering::finishLogit(Point &point) {
  Scalar isHidden = placeKey(point), product = read("products", point);
  Scalar logit = op.getScaleAttr()
                     ? product * op.getScaleAttr().getValueAsDouble()
                     : product / applyMath<math::SqrtOp>(
                                     sizes.at('d').to(b.getI64Type()).to(f32));
  if (FloatAttr cap = op.getSoftcapAttr())
    logit = applyMath<math::TanhOp>(logit / cap.getValueAsDouble()) *
            cap.getValueAsDouble();
  if (has("bias") && !op.getBias().getType().getElementType().isInteger())
    logit = logit + read("bias", point).to(f32);
  return logit.unless(isHidden, -INFINITY);
}

SmallVector<Value> AttentionLowering::emit() {
  std::string rows = tensors.at("q").second;
  rows.pop_back();
  if (op.isPacked()) {
    orderStarts("query_starts", 's');
    define("begun", "s", std::string{AttentionOp::kStartsLabel}, index(0),
           [&](Point &point, Scalar count) {
             return count.unless(read("query_starts", point) <= point['s'],
                                 count + 1);
           });
  }
  if (has("key_starts"))
    orderStarts("key_starts", 'n');
  define("places", rows + 'j', "", index(0),
         [&](Point &point, Scalar) { return findKey(point); });
  define("products", rows + 'j', "d", real(0), [&](Point &point, Scalar sum) {
    placeKey(point);
    return sum + read("q", point).to(f32) * read("k", point).to(f32);
  });
  define("logits", rows + 'j', "", real(0),
         [&](Point &point, Scalar) { return finishLogit(point); });

  auto sinkOf = [&](Point &point) {
    Scalar none = real(-INFINITY);
    return has("sinks")
               ? none.unless(findSequence(point), read("sinks", point).to(f32))
               : none;
  };
  define("tops", rows, "j", real(-INFINITY), [&](Point &point, Scalar top) {
    return top.max(read("logits", point));
  });
  define("peaks", rows, "", real(0), [&](Point &point, Scalar zero) {
    Scalar peak = read("tops", point).max(sinkOf(point));
    return peak.unless(peak.equals(-INFINITY), zero);
  });
  auto weigh = [&](Point &point, Scalar logit) {
    return applyMath<math::ExpOp>(logit - read("peaks", point));
  };
  define("weights", rows + 'j', "", real(0), [&](Point &point, Scalar) {
    return weigh(point, read("logits", point));
  });
  define("ofKeys", rows, "j", real(0), [&](Point &point, Scalar sum) {
    return sum + read("weights", point);
  });
  define("totals", rows, "", real(0), [&](Point &point, Scalar) {
    return read("ofKeys", point) + weigh(point, sinkOf(point));
  });
  define("sums", rows + 'e', "j", real(0), [&](Point &point, Scalar sum) {
    Scalar isHidden = placeKey(point), total = read("totals", point);
    Scalar term = read("weights", point) / total * read("v", point).to(f32);
    return sum + term.unless(isHidden | total.equals(0), 0);
  });

  SmallVector<Value> results;
  for (const AttentionOp::Term &term : op.getTerms()) {
    if (term.value.getDefiningOp() != op)
      continue;
    Type type = term.value.getType();
    results.push_back(tabulate(
        b, type, pickLabels(sizes, term.labels), {}, [&](ArrayRef<Scalar>) {
          Point point = labelLoops(b, term.labels);
          if (term.value == op.getOutput())
            return Scalars{read("sums", point)
                               .to(cast<TensorType>(type).getElementType())};
          return Scalars{read("peaks", point) +
                         applyMath<math::LogOp>(read("totals", point))};
        })[0]);
  }
  return results;
}

SmallVector<Value> lower(Builder &b, AttentionOp op) {
  return AttentionLowering(b, op).emit();
}

} // namespace lowp::to_linalg
