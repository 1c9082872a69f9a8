//===- RandomInputs.cpp - Seeded inputs for a signature -------------------===//
//
// The standard library's distributions differ between implementations, so the
// numbers are made here, from integers.
//
//===----------------------------------------------------------------------===//

#include "Numbers.h"
#include "lowp/Reference/Signature.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace lowp;
using namespace lowp::reference;

namespace {
/// SplitMix64.
class RandomStream {
public:
  explicit RandomStream(uint64_t seed) : state(seed) {}

  uint64_t bits() {
    uint64_t z = state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }

  /// In [0, 1).
  double uniform() { return static_cast<int64_t>(bits() >> 32) * 0x1p-32; }

  /// The sum of three uniform numbers in (-1, 1): mean 0 and variance 1.
  double bell() {
    constexpr int64_t kMask = (1 << 21) - 1;
    auto z = static_cast<int64_t>(bits() >> 1);
    int64_t sum = (z & kMask) + (z >> 21 & kMask) + (z >> 42);
    return static_cast<double>(2 * sum - 3 * kMask) * 0x1p-21;
  }

private:
  uint64_t state;
};
} // namespace

template <typename Generator>
static void fillWith(Tensor &tensor, Generator generate) {
  constexpr int64_t kChunk = 4096;
  std::vector<double> values;
  for (int64_t begin = 0; begin < tensor.size(); begin += kChunk) {
    values.resize(std::min(kChunk, tensor.size() - begin));
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = generate(begin + i);
    tensor.write(begin, values);
  }
}

static void fillPlain(Tensor &tensor, RandomStream random) {
  // Every float type holds the bell's range of (-3, 3), but for E8M0.
  if (isa<Float8E8M0FNUType>(tensor.getElementType()))
    return fillWith(tensor, [&](int64_t) {
      return powerOfTwo(static_cast<int>(random.bell()));
    });
  if (isa<FloatType>(tensor.getElementType()))
    return fillWith(tensor, [&](int64_t) { return random.bell(); });
  // Wide integers stay within a byte's range, so that their sums do not wrap.
  IntegerRange range = IntegerRange::of(tensor.getElementType());
  double least = std::max(range.min, -128.0);
  auto mask = static_cast<uint64_t>(std::min(range.max - range.min, 255.0));
  fillWith(tensor, [&](int64_t) {
    return least + static_cast<int>(random.bits() & mask);
  });
}

static void fillCodes(Tensor &tensor, RandomStream random) {
  if (!isa<FloatType>(tensor.getElementType()))
    return fillPlain(tensor, random);
  double max = FloatFormat::of(tensor.getElementType()).max;
  fillWith(tensor, [&](int64_t) { return random.bell() / 3 * max; });
}

/// Fills a part that follows the codes. `previous` is the part before it.
static void fillBlockPart(Tensor &tensor, PartRole role, QTensorType type,
                          const Tensor &previous, RandomStream random) {
  IntegerRange codes = IntegerRange::of(type.getCodeType());
  double count = isa<FloatType>(type.getCodeType())
                     ? 2 * FloatFormat::of(type.getCodeType()).max
                     : codes.max - codes.min + 1;
  // The code that stands for 0 lies in the middle half of the range.
  auto centre = [&] {
    return codes.min + count * (0.25 + random.uniform() / 2);
  };
  if (role == PartRole::Scale || role == PartRole::Global) {
    constexpr double kScaleUnderGlobal = 64;
    double typical = 0.125 / count;
    if (type.getGlobalType())
      typical = role == PartRole::Scale ? kScaleUnderGlobal
                                        : typical / kScaleUnderGlobal;
    // An f8E4M3FN scale would round to 0.
    typical =
        std::max(typical, 4 * FloatFormat::of(tensor.getElementType()).tiny());
    return fillWith(
        tensor, [&](int64_t) { return (0.5 + random.uniform()) * typical; });
  }
  if (role == PartRole::Offset)
    return fillWith(tensor,
                    [&](int64_t i) { return -centre() * previous.get(i); });
  if (isa<FloatType>(tensor.getElementType()))
    return fillWith(tensor, [&](int64_t) { return centre(); });
  IntegerRange held = IntegerRange::of(tensor.getElementType());
  fillWith(tensor, [&](int64_t) {
    return std::clamp(std::floor(centre()), held.min, held.max);
  });
}

llvm::Expected<SmallVector<Tensor>> reference::randomInputs(TypeRange types,
                                                            uint64_t seed) {
  llvm::Expected<SmallVector<Slot>> slots = flatten(types);
  if (!slots)
    return slots.takeError();
  // All are made before any is filled, so that too much is refused at once.
  SmallVector<Tensor> tensors;
  for (const Slot &slot : *slots) {
    if (!slot.type.hasStaticShape())
      return llvm::createStringError(llvm::formatv(
          "cannot make a random {0} for {1}, which has a dynamic size",
          slot.type, slot.describe("argument")));
    llvm::Expected<Tensor> tensor =
        Tensor::create(slot.type.getElementType(), slot.type.getShape());
    if (!tensor)
      return tensor.takeError();
    tensors.push_back(std::move(*tensor));
  }
  // A stream for each slot, so that the weights do not change with the batch.
  RandomStream seeds(seed);
  for (auto [index, slot, tensor] : llvm::enumerate(*slots, tensors)) {
    RandomStream random(seeds.bits());
    if (!slot.role)
      fillPlain(tensor, random);
    else if (slot.role == PartRole::Codes)
      fillCodes(tensor, random);
    else
      fillBlockPart(tensor, *slot.role, cast<QTensorType>(types[slot.owner]),
                    tensors[index - 1], random);
  }
  return tensors;
}

static bool isIdleGroup(int64_t group) { return group % 4 == 2; }

static void fillIds(Tensor &ids, int64_t groups, RandomStream &random) {
  fillWith(ids, [&](int64_t) {
    if (groups == 0 || random.bits() % 8 == 0)
      return -1.0;
    auto group = static_cast<int64_t>(random.bits() % groups);
    return static_cast<double>(group - isIdleGroup(group));
  });
}

static void fillSizes(Tensor &sizes, int64_t rows, bool masked,
                      RandomStream &random) {
  std::vector<double> shares;
  double total = 0;
  for (int64_t group = 0; group < sizes.size(); ++group)
    total += shares.emplace_back(isIdleGroup(group) ? 0 : 1 - random.uniform());
  auto whole = static_cast<double>(rows);
  double room = masked ? whole : (whole - std::floor(whole / 8)) / total;
  double most = IntegerRange::of(sizes.getElementType()).max, end = 0;
  fillWith(sizes, [&](int64_t group) {
    double begin = masked ? 0 : end;
    end = begin + shares[group] * room;
    return std::min(std::round(end) - std::round(begin), most);
  });
}

/// Each lies in the upper half of the room.
static void fillLengths(Tensor &lengths, int64_t room, RandomStream &random) {
  fillWith(lengths, [&](int64_t) {
    return std::ceil(std::min<double>(room, INT32_MAX) *
                     (1 - random.uniform() / 2));
  });
}

/// They run from 0 to `tokens`, and each is up to half a share late.
static void fillStarts(Tensor &starts, int64_t tokens, RandomStream &random) {
  auto whole = std::min<double>(tokens, INT32_MAX);
  double share = whole / std::max<double>(starts.size() - 1, 1);
  fillWith(starts, [&](int64_t i) {
    double late = i == 0 ? 0 : random.uniform() / 2;
    return std::min(std::ceil((static_cast<double>(i) + late) * share), whole);
  });
}

void reference::randomizeGroups(func::FuncOp function,
                                MutableArrayRef<Tensor> inputs, uint64_t seed) {
  SmallVector<Slot> slots =
      llvm::cantFail(flatten(function.getArgumentTypes()));
  auto findInput = [&](Value value) -> Tensor * {
    while (auto cast = value.getDefiningOp<tensor::CastOp>())
      value = cast.getSource();
    for (auto [slot, input] : llvm::zip_equal(slots, inputs))
      if (function.getArgument(slot.owner) == value)
        return &input;
    return nullptr;
  };
  // Most ops pass on the leading sizes of their first operand. Where one does
  // not, a wrong guess still gives values that are legal.
  auto guessSize = [&](Value value, size_t axis) -> int64_t {
    while (isa<RankedTensorType, QTensorType>(value.getType())) {
      Tensor *input = findInput(value);
      ArrayRef<int64_t> shape =
          input ? input->getShape() : getTensorShape(value.getType());
      if (axis < shape.size() && ShapedType::isStatic(shape[axis]))
        return shape[axis];
      Operation *source = value.getDefiningOp();
      if (!source || source->getNumOperands() == 0)
        break;
      value = source->getOperand(0);
    }
    return 1;
  };
  RandomStream random(~seed);
  for (auto op : function.getOps<AttentionOp>()) {
    SmallVector<AttentionOp::Term> terms = op.getTerms();
    auto sizeOf = [&](size_t term, char label) {
      return guessSize(terms[term].value, terms[term].labels.find(label));
    };
    auto fill = [&](Value operand, auto with, int64_t limit) {
      if (Tensor *input = operand ? findInput(operand) : nullptr)
        with(*input, limit, random);
    };
    int64_t keys = op.getPages() ? guessSize(op.getPages(), 1) * sizeOf(1, 'r')
                                 : sizeOf(1, 'n');
    fill(op.getQueryLengths(), fillLengths, sizeOf(0, 's'));
    fill(op.getKeyLengths(), fillLengths, keys);
    fill(op.getQueryStarts(), fillStarts, sizeOf(0, 's'));
    fill(op.getKeyStarts(), fillStarts, keys);
    fill(op.getPages(), fillIds, sizeOf(1, 'p'));
  }
  auto fillPlaces = [&](Value operand, int64_t limit) {
    if (Tensor *input = operand ? findInput(operand) : nullptr)
      fillIds(*input, limit, random);
  };
  for (auto op : function.getOps<AppendOp>())
    fillPlaces(op.getSlots(),
               guessSize(op.getCache(), 0) * guessSize(op.getCache(), 1));
  for (auto op : function.getOps<PrepareAttentionOp>())
    for (Value positions : {op.getQueryPositions(), op.getKeyPositions()})
      fillPlaces(positions, op.getCos() ? guessSize(op.getCos(), 0) : 1);
  for (auto op : function.getOps<GroupedEinsumOp>()) {
    Tensor *groups = findInput(op.getGroups());
    if (groups && op.getIds())
      fillIds(*groups, guessSize(op.getW(), 0), random);
    else if (groups)
      fillSizes(*groups, guessSize(op.getX(), op.isMasked() ? 1 : 0),
                op.isMasked(), random);
  }
}
