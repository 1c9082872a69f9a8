//===- PrepareAttention.cpp - Rotates, smooths and quantizes tokens -------===//

#include "TokenOps.h"

#include "../Quantize/Quantize.h"
#include "llvm/ADT/StringMap.h"

#include <cmath>

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

namespace {
/// q, k or v in f32, a token of a head at a time.
class Heads {
public:
  Heads(Tensor values, StringRef labels, const Tensor *positions)
      : values(std::move(values)), labels(labels), positions(positions) {}

  int64_t size(StringRef anyOf) const {
    size_t axis = labels.find_first_of(anyOf);
    return axis == StringRef::npos ? 1 : values.getShape()[axis];
  }

  MutableArrayRef<float> token(int64_t sequence, int64_t head, int64_t index) {
    int64_t row = 0;
    for (auto [label, length] :
         llvm::zip(labels.drop_back(), values.getShape()))
      row = row * length + (label == 'b'                   ? sequence
                            : label == 'h' || label == 'g' ? head
                                                           : index);
    return {reinterpret_cast<float *>(values.data()) + row * size("de"),
            static_cast<size_t>(size("de"))};
  }

  int64_t position(int64_t sequence, int64_t index) const {
    return positions ? static_cast<int64_t>(
                           positions->get(sequence * size("sn") + index))
                     : 0;
  }

  void forEachHead(function_ref<void(int64_t, int64_t)> visit) const {
    for (int64_t sequence = 0; sequence < size("b"); ++sequence)
      for (int64_t head = 0; head < size("hg"); ++head)
        visit(sequence, head);
  }

  Tensor values;

private:
  StringRef labels;
  const Tensor *positions;
};
} // namespace

static void turnPairs(MutableArrayRef<float> x, const Tensor &cos,
                      const Tensor &sin, int64_t position, bool interleaved) {
  int64_t pairs = cos.getShape()[1],
          row = std::min(position, cos.getShape()[0] - 1);
  for (int64_t i = 0; i < pairs; ++i) {
    auto c = static_cast<float>(cos.get(row * pairs + i)),
         s = static_cast<float>(sin.get(row * pairs + i));
    float &a = x[interleaved ? 2 * i : i],
          &b = x[interleaved ? 2 * i + 1 : i + pairs];
    std::tie(a, b) = std::pair(a * c - b * s, b * c + a * s);
  }
}

static void mixChannels(MutableArrayRef<float> x) {
  size_t order = x.size() & -x.size();
  for (size_t j = 1; j < order; j *= 2)
    for (size_t i = 0; i < x.size(); ++i)
      if ((i & j) == 0)
        std::tie(x[i], x[i + j]) = std::pair(x[i] + x[i + j], x[i] - x[i + j]);
  for (float &element : x)
    element *= static_cast<float>(1 / std::sqrt(static_cast<double>(order)));
}

static std::vector<float> sumInRuns(ArrayRef<float> terms, int64_t length) {
  std::vector<float> sums(llvm::divideCeil(terms.size(), length));
  for (auto [index, term] : llvm::enumerate(terms))
    sums[index / length] += term;
  return sums;
}

static void smoothHead(Heads &keys, int64_t sequence, int64_t head,
                       Tensor &means) {
  SmallVector<int64_t> present =
      llvm::filter_to_vector<6>(llvm::seq(keys.size("n")), [&](int64_t index) {
        return keys.position(sequence, index) >= 0;
      });
  for (int64_t channel = 0; channel < keys.size("d"); ++channel) {
    std::vector<float> terms(keys.size("n"));
    for (int64_t index : present)
      terms[index] = keys.token(sequence, head, index)[channel];
    float total = 0;
    for (float chunk : sumInRuns(sumInRuns(terms, PrepareAttentionOp::kRunKeys),
                                 PrepareAttentionOp::kChunkRuns))
      total += chunk;
    float mean = total / static_cast<float>(present.size());
    mean = std::isfinite(mean) ? mean : 0;
    means.set((sequence * keys.size("g") + head) * keys.size("d") + channel,
              mean);
    for (int64_t index : present)
      keys.token(sequence, head, index)[channel] -= mean;
  }
}

llvm::Expected<SmallVector<Parts>>
reference::evaluateTokenOp(PrepareAttentionOp op, ArrayRef<Parts> operands) {
  SmallVector<LabelledValue> terms = op.getTerms();
  llvm::StringMap<const Tensor *> named;
  for (auto [term, parts] : llvm::zip(terms, operands))
    named[term.name] = &parts.front();
  Type f32 = Float32Type::get(op.getContext());

  SmallVector<Parts> results(op.getNumResults());
  for (unsigned which : {0, 1, 2}) {
    const Tensor &input = operands[which][0];
    auto format = dyn_cast<QTensorType>(op.getResult(which).getType());
    if (!format) {
      results[which] = {input};
      continue;
    }
    Heads heads({}, terms[which].labels,
                named.lookup(which == 0 ? "query_positions" : "key_positions"));
    if (llvm::Error error = convertTensor(input, f32).moveInto(heads.values))
      return error;

    heads.forEachHead([&](int64_t sequence, int64_t head) {
      for (int64_t index = 0; index < heads.size("sn"); ++index) {
        MutableArrayRef<float> x = heads.token(sequence, head, index);
        int64_t position = heads.position(sequence, index);
        if (position < 0)
          llvm::fill(x, 0);
        else if (which != 2 && op.getCos())
          turnPairs(x, *named["cos"], *named["sin"], position,
                    op.getInterleaved());
        if (which != 2 && op.getHadamard())
          mixChannels(x);
      }
    });
    if (which == 1 && op.getMean()) {
      SmallVector<int64_t> shape =
          llvm::map_to_vector(terms.back().labels, [&](char label) {
            return heads.size({&label, 1});
          });
      Tensor &means = results.back().emplace_back();
      if (llvm::Error error = Tensor::create(f32, shape).moveInto(means))
        return error;
      heads.forEachHead([&](int64_t sequence, int64_t head) {
        smoothHead(heads, sequence, head, means);
      });
    }
    if (llvm::Error error = quantize(heads.values, format, Rule::AbsMax, {})
                                .moveInto(results[which]))
      return error;
  }
  return results;
}
