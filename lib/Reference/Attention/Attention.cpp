//===- Attention.cpp - Attention in f64, one query at a time --------------===//

#include "Attention.h"

#include "mlir/IR/TypeUtilities.h"

#include <map>

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

namespace {
/// A coordinate for each label. Those that it lacks are 0.
using AttentionPoint = llvm::SmallDenseMap<char, int64_t, 16>;

/// An operand, read by the labels of its axes.
struct LabelledOperand {
  int64_t size(char label) const {
    return parts.front().getShape()[term.labels.find(label)];
  }

  int64_t locate(const AttentionPoint &point) const {
    int64_t index = 0;
    for (auto [label, size] : llvm::zip(term.labels, parts[0].getShape()))
      index = index * size + point.lookup(label);
    return index;
  }
  double get(const AttentionPoint &point) const {
    return parts[0].get(locate(point));
  }

  double getScale(const AttentionPoint &point) const {
    auto type = dyn_cast<QTensorType>(term.value.getType());
    if (!type)
      return 1;
    int64_t index = 0;
    for (auto [label, count, block] :
         llvm::zip(term.labels, parts[1].getShape(), type.getBlock()))
      index = index * count + findBlock(point.lookup(label), block);
    return parts[1].get(index);
  }

  AttentionOp::Term term;
  Parts parts;
};

/// Where a sequence's queries or keys lie along their axis.
struct TokenRange {
  int64_t first = 0, count = 0;
};

class AttentionEvaluator {
public:
  AttentionEvaluator(AttentionOp op, ArrayRef<Parts> given, bool wantsLse)
      : op(op), wantsLse(wantsLse) {
    SmallVector<AttentionOp::Term> terms = op.getTerms();
    for (auto [term, parts] : llvm::zip(terms, given))
      operands[term.name] = {term, parts};
    queries = findRanges("query_starts", "query_lengths", at("q").size('s'));
    keys = findRanges("key_starts", "key_lengths", countKeyRoom());
  }

  /// The sequence and the key head that serve a query. The sequence is -1 if
  /// the query does not exist.
  std::pair<int64_t, int64_t> findSource(const AttentionPoint &point) const {
    int64_t token = point.lookup('s'), sequence = point.lookup('b');
    if (has("query_starts"))
      sequence = llvm::partition_point(queries,
                                       [&](const TokenRange &range) {
                                         return range.first <= token;
                                       }) -
                 queries.begin() - 1;
    if (sequence < 0 ||
        token - queries[sequence].first >= queries[sequence].count)
      return {-1, 0};
    return {sequence,
            point.lookup('h') / (at("q").size('h') / at("k").size('g'))};
  }

  /// `evaluate` takes queries of this source from now on.
  void select(int64_t chosen, int64_t head) {
    sequence = chosen;
    std::vector<AttentionPoint> places;
    for (int64_t j = 0; sequence >= 0 && j < keys[sequence].count; ++j)
      places.push_back(findKey(j, head));
    keyTokens = readTokens(at("k"), places);
    valueTokens = readTokens(at("v"), places);
  }

  AttentionRow evaluate(const AttentionPoint &point) {
    AttentionRow row{nullptr,    keyTokens,  valueTokens, {},
                     -kInfinity, -kInfinity, 0,           {}};
    if (sequence >= 0)
      findLogits(point, row);
    row.peak = row.sink;
    for (const SeenKey &key : row.seen)
      if (std::isnan(key.logit) || key.logit > row.peak)
        row.peak = key.logit;
    if (row.peak == -kInfinity)
      row.seen.clear();
    else
      row.total = std::exp(row.sink - row.peak);
    for (SeenKey &key : row.seen)
      row.total += key.weight = std::exp(key.logit - row.peak);
    row.results = wantsLse ? std::vector{row.peak + std::log(row.total)}
                           : averageValues(row);
    return row;
  }

private:
  bool has(StringRef name) const { return operands.contains(name); }
  const LabelledOperand &at(StringRef name) const { return operands.at(name); }

  int64_t countKeyRoom() const {
    if (!has("pages"))
      return at("k").size('n');
    return at("k").size('p') == 0 ? 0
                                  : at("pages").size('c') * at("k").size('r');
  }

  std::vector<TokenRange> findRanges(StringRef starts, StringRef lengths,
                                     int64_t room) const {
    auto entry = [&](StringRef name, int64_t i, int64_t least) {
      return std::clamp(static_cast<int64_t>(at(name).parts[0].get(i)), least,
                        room);
    };
    std::vector<TokenRange> ranges(has("query_starts")
                                       ? at("query_starts").parts[0].size() - 1
                                       : at("q").size('b'));
    int64_t end = has(starts) ? entry(starts, 0, 0) : 0;
    for (int64_t i = 0; i < std::ssize(ranges); ++i) {
      ranges[i] = {end, has(lengths) ? entry(lengths, i, 0) : room};
      if (!has(starts))
        continue;
      end = entry(starts, i + 1, end);
      ranges[i].count = end - ranges[i].first;
    }
    return ranges;
  }

  AttentionPoint findKey(int64_t j, int64_t head) const {
    if (!has("pages"))
      return {{'b', sequence}, {'g', head}, {'n', keys[sequence].first + j}};
    int64_t rows = at("k").size('r');
    auto page = static_cast<int64_t>(
        at("pages").get({{'b', sequence}, {'c', j / rows}}));
    return {{'p', std::clamp<int64_t>(page, 0, at("k").size('p') - 1)},
            {'r', j % rows},
            {'g', head}};
  }

  static Tokens readTokens(const LabelledOperand &operand,
                           ArrayRef<AttentionPoint> places) {
    int64_t width = operand.parts[0].getShape().back();
    bool byToken = operand.term.labels.back() == 'd' ||
                   operand.term.scalesVaryAlong(AttentionOp::kKeyLabels);
    Tokens tokens{std::vector<double>(places.size() * width),
                  {},
                  std::vector<double>(width, 1),
                  std::vector<double>(width)};
    for (auto [j, place] : llvm::enumerate(places)) {
      operand.parts[0].read(
          operand.locate(place),
          MutableArrayRef(tokens.codes).slice(j * width, width));
      tokens.tokenScales.push_back(byToken ? operand.getScale(place) : 1);
      for (int64_t e = 0; e < width; ++e)
        tokens.codeMagnitudes[e] += std::fabs(tokens.codes[j * width + e]);
    }
    if (byToken || places.empty())
      return tokens;
    AttentionPoint place = places.front();
    for (int64_t e = 0; e < width; ++e) {
      place['e'] = e;
      tokens.channelScales[e] = operand.getScale(place);
    }
    return tokens;
  }

  /// Whether the mask and the window show a key that is this far after a query.
  bool shows(int64_t distance) {
    ArrayRef<int64_t> window = op.getWindow().value_or(ArrayRef<int64_t>());
    if (distance > 0 && op.getMask().value_or(Mask::None) != Mask::None)
      return false;
    int64_t limit = window.empty() ? -1 : window[distance > 0];
    return limit == -1 || std::abs(distance) <= limit;
  }

  double findBias(AttentionPoint &point, int64_t key) const {
    point['n'] = key;
    double bias = at("bias").get(point);
    if (!at("bias").parts[0].getElementType().isInteger())
      return bias;
    return bias != 0 ? 0 : -kInfinity;
  }

  void findLogits(AttentionPoint point, AttentionRow &row) {
    query = readTokens(at("q"), point);
    row.query = query[0];
    if (has("sinks"))
      row.sink = at("sinks").get(point);
    size_t width = query.codes.size();
    double scale = op.getScaleAttr() ? op.getScaleAttr().getValueAsDouble()
                                     : 1 / std::sqrt(width);
    double cap =
        op.getSoftcapAttr() ? op.getSoftcapAttr().getValueAsDouble() : 0;
    int64_t position = point.lookup('s') - queries[sequence].first;
    if (op.getMask() != Mask::CausalTopLeft)
      position += keys[sequence].count - queries[sequence].count;

    bool hasBias = has("bias");
    for (int64_t j = 0; j < keys[sequence].count; ++j) {
      double bias = hasBias ? findBias(point, j) : 0;
      if (!shows(j - position) || bias == -kInfinity)
        continue;
      double product = 0;
      for (size_t i = 0; i < width; ++i)
        product += row.query[i] * keyTokens[j][i];
      double factor = scale * query.tokenScales[0] * keyTokens.tokenScales[j];
      double logit = product * factor;
      if (cap != 0)
        logit = cap * std::tanh(logit / cap);
      row.seen.push_back({j, product, factor, bias, logit + bias, 0});
    }
  }

  std::vector<double> averageValues(const AttentionRow &row) const {
    std::vector<double> sums(valueTokens.channelScales.size());
    if (row.seen.empty())
      return sums;
    for (const SeenKey &key : row.seen) {
      double factor = key.weight * valueTokens.tokenScales[key.index];
      const double *codes = valueTokens[key.index];
      for (size_t e = 0; e < sums.size(); ++e)
        sums[e] += factor * codes[e];
    }
    for (auto [sum, scale] : llvm::zip_equal(sums, valueTokens.channelScales))
      sum *= scale / row.total;
    return sums;
  }

  AttentionOp op;
  bool wantsLse;
  std::map<StringRef, LabelledOperand> operands;
  std::vector<TokenRange> queries, keys;
  int64_t sequence = -1;
  Tokens query, keyTokens, valueTokens;
};
} // namespace

static Interval widenBy(double value, double error, FloatFormat format) {
  if (std::isnan(value) || error == 0)
    return Interval::of(format.round(value));
  if (!std::isfinite(error) || !std::isfinite(value))
    return Interval::anything();
  return Interval{value - error, value + error}.rounded(format);
}

Estimates reference::evaluateAttention(OpResult result,
                                       ArrayRef<Parts> operands,
                                       ArrayRef<int64_t> shape,
                                       const Indices &indices, Leeway leeway) {
  auto op = cast<AttentionOp>(result.getOwner());
  bool isLse = result.getResultNumber() == 1;
  std::string labels =
      op.getTerms()[operands.size() + result.getResultNumber()].labels;
  int64_t width = isLse ? 1 : shape.back();
  auto pointOf = [&](int64_t row) {
    AttentionPoint point;
    for (auto [label, coordinate] :
         llvm::zip_equal(labels, getCoordinates(row * width, shape)))
      point[label] = coordinate;
    return point;
  };

  // Each source is read once, and each of its rows evaluated once.
  AttentionEvaluator evaluator(op, operands, isLse);
  std::map<int64_t, std::vector<size_t>> placesOfRow;
  for (auto [place, index] : llvm::enumerate(indices))
    placesOfRow[index / width].push_back(place);
  std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> rowsOfSource;
  for (int64_t row : llvm::make_first_range(placesOfRow))
    rowsOfSource[evaluator.findSource(pointOf(row))].push_back(row);

  AttentionErrorModel model(op, leeway.fp8);
  FloatFormat format = FloatFormat::of(getElementTypeOrSelf(result));
  size_t bounded = leeway.withIntervals ? indices.size() : 0;
  Estimates estimates{std::vector<double>(indices.size()),
                      std::vector<Interval>(bounded),
                      std::vector<Interval>(bounded)};
  for (const auto &[source, rows] : rowsOfSource) {
    evaluator.select(source.first, source.second);
    for (int64_t index : rows) {
      AttentionRow row = evaluator.evaluate(pointOf(index));
      AttentionErrorModel::Errors errors;
      if (leeway.withIntervals)
        errors = isLse ? model.ofLse(row) : model.ofOutput(row);
      for (size_t place : placesOfRow[index]) {
        int64_t e = indices[place] % width;
        estimates.values[place] = format.round(row.results[e]);
        if (!leeway.withIntervals)
          continue;
        estimates.worst[place] =
            widenBy(row.results[e], errors.worst[e], format);
        estimates.likely[place] =
            widenBy(row.results[e], errors.likely[e], format);
      }
    }
  }
  return estimates;
}
