//===- Contraction.cpp - One sum of products, in f64 ----------------------===//
//
// Every sum is evaluated as a matrix product. One operand gives the columns,
// the product of all the others gives the rows, and a term is one assignment of
// the contracted labels. The wanted elements are grouped into tiles, so that a
// row or a column is decoded once for many of them.
//
//===----------------------------------------------------------------------===//

#include "Contraction.h"

#include "ContractionOperand.h"
#include "lowp/Dialect/Lowp/IR/ContractionOrder.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/ThreadPool.h"

#include <atomic>
#include <numeric>

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

namespace {
constexpr size_t kTileRows = 256;
constexpr size_t kTileColumns = 8 * kLanes;

/// A wanted element. Its index is `batch + column + row`.
struct Wanted {
  int64_t batch;
  int64_t column;
  int64_t row;
  /// Its place in the caller's list.
  size_t place;
};

/// One term of `kLanes` columns.
struct TermLanes {
  double value[kLanes];
  double aligned[kLanes];
  double roundingError[kLanes];
};

/// `TermSums` of `kLanes` columns.
struct SumLanes {
  double exact[kLanes];
  double magnitude[kLanes];
  double aligned[kLanes];
  double truncated[kLanes];
  double roundingShift[kLanes];
};

/// Terms that an FP8 tensor core adds at once.
struct Fp8Step {
  size_t begin;
  size_t count;
  bool restarts;
};

class Contraction {
public:
  Contraction(const Equation &equation, ArrayRef<Factor> factors,
              StringRef output, Recipe recipe = {});

  std::vector<TermSums> sum(const Indices &indices) const;
  /// The sum modulo 2^32, for integers whose products a double cannot hold.
  int32_t sumWrapping(int64_t index) const;

private:
  std::vector<Wanted> classify(const Indices &indices) const;
  SmallVector<Places> locateOutputs(ArrayRef<int64_t> indices) const;
  SmallVector<Places> locateTerms(int64_t first) const;
  SmallVector<Fp8Step> cutIntoSteps(int64_t first,
                                    ArrayRef<Places> terms) const;
  void sumTile(ArrayRef<Wanted> tile, std::vector<TermSums> &results) const;

  Recipe recipe;
  std::string output, summed;
  SmallVector<int64_t> outputShape;
  SmallVector<int64_t> termShape;
  int64_t numTerms = 1;
  /// The last one gives the columns. It is a qtensor if any operand is.
  std::vector<OperandReader> readers;
};
} // namespace

Contraction::Contraction(const Equation &equation, ArrayRef<Factor> factors,
                         StringRef output, Recipe recipe)
    : recipe(recipe), output(output), outputShape(shapeOf(equation, output)) {
  for (const Factor &factor : factors)
    summed = unionOf(summed, differenceOf(factor.followed(), output));
  termShape = shapeOf(equation, summed);
  if (llvm::is_contained(termShape, 0))
    numTerms = 0;
  for (int64_t size : termShape)
    numTerms *= size;
  for (bool quantized : {false, true})
    for (const Factor &factor : factors)
      if (static_cast<bool>(factor.type) == quantized)
        readers.emplace_back(factor, recipe.fp8Run > 0);
}

SmallVector<Places>
Contraction::locateOutputs(ArrayRef<int64_t> indices) const {
  SmallVector<Places> places;
  for (const OperandReader &reader : readers)
    places.push_back(reader.locate(output, outputShape, indices));
  return places;
}

SmallVector<Places> Contraction::locateTerms(int64_t first) const {
  Indices terms = countFrom(first, std::min(kTileTerms, numTerms - first));
  SmallVector<Places> places;
  for (const OperandReader &reader : readers)
    places.push_back(reader.locate(summed, termShape, terms));
  return places;
}

std::vector<Wanted> Contraction::classify(const Indices &indices) const {
  SmallVector<int64_t Wanted::*> fields;
  for (char label : output) {
    auto follows = [&](const OperandReader &r) { return r.follows(label); };
    if (!follows(readers.back()))
      fields.push_back(&Wanted::row);
    else
      fields.push_back(llvm::count_if(readers, follows) > 1 ? &Wanted::batch
                                                            : &Wanted::column);
  }
  SmallVector<int64_t> strides = computeStrides(outputShape);
  std::vector<Wanted> wanted(indices.size());
  for (auto [place, index] : llvm::enumerate(indices)) {
    wanted[place].place = place;
    for (auto [axis, at] : llvm::enumerate(getCoordinates(index, outputShape)))
      wanted[place].*fields[axis] += at * strides[axis];
  }
  return wanted;
}

/// Adds `count` terms of one row to the sums of `kLanes` columns. Every clone
/// does the same IEEE operations in the same order.
#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("avx2", "default")))
#endif
static void addTerms(const TermRun &row, const TermLanes *columns, size_t count,
                     SumLanes &sums) {
  constexpr uint64_t kF32Bits = ~uint64_t{0} << (53 - 24);
  SumLanes local = sums;
  for (size_t k = 0; k < count; ++k) {
    for (size_t j = 0; j < kLanes; ++j) {
      double term = row.values[k] * columns[k].value[j];
      local.exact[j] += term;
      local.magnitude[j] += std::fabs(term);
      local.aligned[j] += row.aligned[k] * columns[k].aligned[j];
      local.truncated[j] = std::bit_cast<double>(
          std::bit_cast<uint64_t>(local.truncated[j] + term) & kF32Bits);
      local.roundingShift[j] += row.values[k] * columns[k].roundingError[j];
    }
  }
  sums = local;
}

/// The sorted, distinct output indices of a tile's rows or of its columns.
static Indices listLines(ArrayRef<Wanted> tile, int64_t Wanted::*line) {
  Indices lines;
  for (const Wanted &element : tile) {
    int64_t index = element.batch + element.*line;
    auto place = llvm::lower_bound(lines, index);
    if (place == lines.end() || *place != index)
      lines.insert(place, index);
  }
  return lines;
}

/// A sum restarts after a whole run, and wherever a scale changes.
SmallVector<Fp8Step> Contraction::cutIntoSteps(int64_t first,
                                               ArrayRef<Places> terms) const {
  SmallVector<Fp8Step> steps;
  if (recipe.fp8Run == 0)
    return steps;
  SmallVector<Places> before;
  for (const OperandReader &reader : readers)
    before.push_back(
        reader.locate(summed, termShape, std::max<int64_t>(first - 1, 0)));
  for (size_t k = 0; k < terms.back().elements.size(); ++k) {
    bool restarts = (first + static_cast<int64_t>(k)) % recipe.fp8Run == 0;
    for (auto [own, earlier] : llvm::zip_equal(terms, before)) {
      const Places &last = k == 0 ? earlier : own;
      size_t at = k == 0 ? 0 : k - 1;
      restarts |= own.blocks[k] != last.blocks[at] ||
                  own.globals[k] != last.globals[at];
    }
    if (restarts || k % kFp8StepTerms == 0)
      steps.push_back({k, 0, restarts});
    ++steps.back().count;
  }
  return steps;
}

void Contraction::sumTile(ArrayRef<Wanted> tile,
                          std::vector<TermSums> &results) const {
  // Only the precision is the compute type's: no operand may leave its range.
  FloatFormat operandFormat = {recipe.operandPrecision, -900, kInfinity};
  bool feedsFp8 = recipe.fp8Run > 0;
  Indices rows = listLines(tile, &Wanted::row);
  Indices columns = listLines(tile, &Wanted::column);
  SmallVector<Places> rowBases = locateOutputs(rows);
  Places columnBases = locateOutputs(columns).back();

  size_t panels = llvm::divideCeil(columns.size(), kLanes);
  size_t stride = std::min(kTileTerms, numTerms);
  std::vector<SumLanes> sums(rows.size() * panels);
  std::vector<TermLanes> decoded(panels * stride);
  std::vector<Fp8Sums> fp8Sums(feedsFp8 ? sums.size() : 0);
  std::vector<Fp8Lanes> fed(feedsFp8 ? decoded.size() : 0);
  TermRun read, product;
  for (int64_t first = 0; first < numTerms; first += kTileTerms) {
    SmallVector<Places> terms = locateTerms(first);
    size_t count = terms.back().elements.size();
    SmallVector<Fp8Step> steps = cutIntoSteps(first, terms);
    for (size_t c = 0; c < columns.size(); ++c) {
      readers.back().read(columnBases, c, terms.back(), read);
      for (size_t k = 0; k < count; ++k) {
        TermLanes &lanes = decoded[c / kLanes * stride + k];
        lanes.value[c % kLanes] = read.values[k];
        lanes.aligned[c % kLanes] = read.aligned[k];
        lanes.roundingError[c % kLanes] =
            operandFormat.round(read.values[k]) - read.values[k];
      }
      for (size_t k = 0; feedsFp8 && k < count; ++k) {
        Fp8Lanes &lanes = fed[c / kLanes * stride + k];
        lanes.code[c % kLanes] = read.fed[k].code;
        lanes.power[c % kLanes] = read.fed[k].power;
        lanes.scale[c % kLanes] = read.fed[k].scale;
      }
    }
    for (size_t r = 0; r < rows.size(); ++r) {
      std::fill_n(product.values, count, 1.0);
      std::fill_n(product.aligned, count, 1.0);
      for (size_t i = 0; i + 1 < readers.size(); ++i) {
        readers[i].read(rowBases[i], r, terms[i], read);
        for (size_t k = 0; k < count; ++k) {
          product.values[k] *= read.values[k];
          product.aligned[k] *= read.aligned[k];
        }
      }
      for (size_t panel = 0; panel < panels; ++panel) {
        addTerms(product, &decoded[panel * stride], count,
                 sums[r * panels + panel]);
        // With steps there are two operands, so `read` holds the row.
        for (const Fp8Step &step : steps)
          fp8Sums[r * panels + panel].add({read.fed + step.begin, step.count},
                                          &fed[panel * stride + step.begin],
                                          step.restarts);
      }
    }
  }

  for (const Wanted &element : tile) {
    size_t r =
        llvm::lower_bound(rows, element.batch + element.row) - rows.begin();
    size_t c = llvm::lower_bound(columns, element.batch + element.column) -
               columns.begin();
    const SumLanes &lanes = sums[r * panels + c / kLanes];
    size_t j = c % kLanes;
    results[element.place] = {lanes.exact[j], lanes.magnitude[j],
                              lanes.aligned[j], lanes.truncated[j],
                              lanes.roundingShift[j]};
    if (feedsFp8) {
      const Fp8Sums &emulated = fp8Sums[r * panels + c / kLanes];
      results[element.place].fp8Error = emulated.getError(j);
      results[element.place].fp8Noise = emulated.getNoise(j);
    }
  }
}

/// Sorts `elements` by batch and `line`, and cuts them into pieces of one batch
/// and at most `limit` distinct lines.
static void cutIntoPieces(MutableArrayRef<Wanted> elements,
                          int64_t Wanted::*line, size_t limit,
                          std::vector<MutableArrayRef<Wanted>> &pieces) {
  std::ranges::sort(elements, {}, [&](const Wanted &element) {
    return std::pair(element.batch, element.*line);
  });
  while (!elements.empty()) {
    size_t end = 1;
    for (size_t lines = 1; end < elements.size(); ++end) {
      lines += elements[end].*line != elements[end - 1].*line;
      if (lines > limit || elements[end].batch != elements[0].batch)
        break;
    }
    pieces.push_back(elements.take_front(end));
    elements = elements.drop_front(end);
  }
}

std::vector<TermSums> Contraction::sum(const Indices &indices) const {
  std::vector<Wanted> wanted = classify(indices);
  std::vector<MutableArrayRef<Wanted>> strips, tiles;
  cutIntoPieces(wanted, &Wanted::column, kTileColumns, strips);
  for (MutableArrayRef<Wanted> strip : strips)
    cutIntoPieces(strip, &Wanted::row, kTileRows, tiles);

  std::vector<TermSums> results(indices.size());
  std::atomic<size_t> next = 0;
  auto work = [&] {
    for (size_t i = next++; i < tiles.size(); i = next++)
      sumTile(tiles[i], results);
  };
  // The threads end with the call, as a global pool would hang a forked child.
  llvm::DefaultThreadPool pool;
  for (size_t i = 1;
       i < std::min<size_t>(pool.getMaxConcurrency(), tiles.size()); ++i)
    pool.async(work);
  work();
  pool.wait();
  return results;
}

int32_t Contraction::sumWrapping(int64_t index) const {
  SmallVector<Places> bases = locateOutputs(index);
  uint32_t total = 0;
  for (int64_t first = 0; first < numTerms; first += kTileTerms) {
    SmallVector<Places> terms = locateTerms(first);
    std::vector<uint32_t> products(terms.back().elements.size(), 1);
    for (auto [reader, base, offsets] :
         llvm::zip_equal(readers, bases, terms)) {
      TermRun read;
      reader.read(base, 0, offsets, read);
      for (auto [k, product] : llvm::enumerate(products))
        product *= static_cast<uint32_t>(static_cast<int64_t>(read.values[k]));
    }
    total = std::accumulate(products.begin(), products.end(), total);
  }
  return static_cast<int32_t>(total);
}

std::string Factor::followed() const {
  std::string found;
  for (auto [label, size] : llvm::zip_equal(labels, parts[0].getShape()))
    if (size != 1)
      found.push_back(label);
  return unionOf("", found);
}

std::vector<TermSums> reference::sumProducts(const Equation &equation,
                                             ArrayRef<Factor> factors,
                                             StringRef output,
                                             const Indices &indices,
                                             Recipe recipe) {
  return Contraction(equation, factors, output, recipe).sum(indices);
}

std::vector<double> reference::sumProductsInI32(const Equation &equation,
                                                ArrayRef<Factor> factors,
                                                StringRef output,
                                                const Indices &indices) {
  Contraction contraction(equation, factors, output);
  std::vector<double> values;
  for (auto [index, sums] : llvm::zip_equal(indices, contraction.sum(indices)))
    values.push_back(
        sums.magnitude < kMaxExactInteger
            ? static_cast<int32_t>(static_cast<int64_t>(sums.exact))
            : contraction.sumWrapping(index));
  return values;
}
