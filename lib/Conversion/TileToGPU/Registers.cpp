//===- Registers.cpp - Ops on tiles in registers --------------------------===//

#include "Thread.h"

#include "lowp/Dialect/Tile/IR/Arithmetic.h"
#include "lowp/Dialect/Tile/IR/MmaTable.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <map>

using namespace mlir;

namespace lowp::tile {

/// Defines `tile` by what it holds at each of thread 0's coordinates.
static void defineByCoord(Thread &thread, Value tile,
                          function_ref<Element(Coord)> elementAt) {
  const Layout &layout = layoutOf(tile);
  Elements result;
  for (int64_t reg = 0, end = layout.numRegisters(); reg < end; ++reg)
    result.push_back(elementAt(layout.coordOf(reg)));
  thread.define(tile, std::move(result));
}

static Element heldAt(Thread &thread, Value tile, const Coord &coord) {
  // The verifiers made sure that both layouts have the same threads.
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  return thread.elementsOf(tile)[*layoutOf(tile).registerOf(coord)];
}

void lower(Thread &thread, BlockIdOp op) {
  op.replaceAllUsesWith(Value(thread.isa->blockId(op.getAnew())));
}

void lower(Thread &thread, IotaOp op) {
  unsigned axis = op.getAxis();
  SmallVector<int64_t> terms =
      llvm::map_to_vector(layoutOf(op.getResult()).threads(),
                          [&](const Coord &basis) { return basis[axis]; });
  Expr start =
      xorOfBits(thread.id(), terms).unsignedTo(op.getType().getElementType());
  std::map<int64_t, Value> values;
  defineByCoord(thread, op, [&](Coord coord) {
    Value &value = values[coord[axis]];
    if (!value)
      value = start + coord[axis];
    return Element{value};
  });
}

void lower(Thread &thread, SliceOp op) {
  defineByCoord(thread, op, [&](const Coord &coord) {
    return heldAt(thread, op.getSource(), coord + op.getOrigin());
  });
}

void lower(Thread &thread, ConcatOp op) {
  unsigned axis = op.getAxis();
  int64_t size = layoutOf(op.getSources().front()).shape()[axis];
  defineByCoord(thread, op, [&](Coord coord) {
    Value source = op.getSources()[coord[axis] / size];
    coord[axis] %= size;
    return heldAt(thread, source, coord);
  });
}

void lower(Thread &thread, BroadcastOp op) {
  defineByCoord(thread, op, [&](Coord coord) {
    for (auto [index, size] :
         llvm::zip_equal(coord, op.getSource().getType().getShape()))
      index %= size;
    return heldAt(thread, op.getSource(), coord);
  });
}

void lower(Thread &thread, TransposeOp op) {
  defineByCoord(thread, op, [&](Coord coord) {
    std::swap(coord[coord.size() - 2], coord.back());
    return heldAt(thread, op.getSource(), coord);
  });
}

void lower(Thread &thread, ReshapeOp op) {
  SmallVector<int64_t> from =
                           computeStrides(op.getSource().getType().getShape()),
                       to = computeStrides(op.getType().getShape());
  defineByCoord(thread, op, [&](const Coord &coord) {
    return heldAt(thread, op.getSource(),
                  Coord(delinearize(linearize(coord, to), from)));
  });
}

void lower(Thread &thread, RelabelOp op) {
  thread.define(op.getResult(), thread.elementsOf(op.getSource()));
}

/// Each word is the thread's own in one half of the warp, and else the other's.
static void joinHalves(Thread &thread, ConvertOp op) {
  constexpr int64_t kHalf = kWarpSize / 2;
  const Layout &to = layoutOf(op.getResult());
  const Coord &half = layoutOf(op.getSource()).lanes.back();
  Type type = op.getType().getElementType();
  Expr isLow = equal(thread.id() & kHalf, 0);
  std::map<Elements, std::pair<Expr, Expr>> words;
  Elements result;
  for (int64_t reg = 0; reg < to.numRegisters(); reg += 2) {
    Elements pair;
    bool isOfHigh = false;
    for (int64_t each : {reg, reg + 1}) {
      Coord coord = to.coordOf(each);
      for (auto [index, bit] : llvm::zip_equal(coord, half)) {
        isOfHigh |= (index & bit) != 0;
        index &= ~bit;
      }
      pair.push_back(heldAt(thread, op.getSource(), coord));
    }
    auto &[own, other] = words[pair];
    if (!own) {
      own = thread.pack(pair, type).front();
      other = thread.isa->swapLanes(own, kHalf);
    }
    thread.unpack(isOfHigh ? select(isLow, other, own)
                           : select(isLow, own, other),
                  2, type, result);
  }
  thread.define(op.getResult(), std::move(result));
}

void lower(Thread &thread, ConvertOp op) {
  if (layoutOf(op.getSource()).lanes != layoutOf(op.getResult()).lanes)
    return joinHalves(thread, op);
  defineByCoord(thread, op, [&](const Coord &coord) {
    return heldAt(thread, op.getSource(), coord);
  });
}

/// The value in the lane whose number differs from this one's by `bits`.
static Expr swapLanes(Thread &thread, Expr value, int64_t bits) {
  Builder &b = value.getBuilder();
  if (value.type().isF64()) {
    Expr word = value.bitcast(b.getI64Type());
    Expr low = swapLanes(thread, word.i32(), bits).unsignedTo(word.type());
    Expr high = swapLanes(thread, (word >> 32).i32(), bits).i64();
    return (low | high << 32).bitcast(value.type());
  }
  return thread.isa->swapLanes(value, bits);
}

void lower(Thread &thread, SwapOp op) {
  const Bases &lanes = layoutOf(op.getSource()).lanes;
  auto lane = llvm::find(
      lanes, along(op.getType().getRank(), op.getAxis(), op.getBit()));
  defineByCoord(thread, op, [&](Coord coord) {
    if (lane == lanes.end()) {
      coord[op.getAxis()] ^= op.getBit();
      return heldAt(thread, op.getSource(), coord);
    }
    Expr own = thread.scalar(heldAt(thread, op.getSource(), coord),
                             op.getType().getElementType());
    return Element{
        swapLanes(thread, own, int64_t{1} << (lane - lanes.begin()))};
  });
}

void lower(Thread &thread, ReduceOp op) {
  const Layout &source = layoutOf(op.getSource());
  unsigned axis = op.getAxis();
  std::map<Coord, Expr> totals;
  for (int64_t reg = 0, end = source.numRegisters(); reg < end; ++reg) {
    Coord kept = source.coordOf(reg);
    kept[axis] = 0;
    Expr &total = totals[kept], next = thread.scalar(op.getSource(), reg);
    total = total ? combineBy(op.getCombiner(), total, next) : next;
  }
  // A butterfly leaves the same bits in every lane, as the combiners commute.
  defineByCoord(thread, op, [&](const Coord &coord) {
    Expr total = totals[coord];
    for (auto [bit, basis] : llvm::enumerate(source.lanes)) {
      if (basis[axis] == 0)
        continue;
      total = combineBy(op.getCombiner(), total,
                        swapLanes(thread, total, int64_t{1} << bit));
    }
    return Element{total};
  });
}

void lower(Thread &thread, ToScalarOp op) {
  op.replaceAllUsesWith(
      Value(thread.isa->uniform(thread.scalar(op.getSource(), 0))));
}

void lower(Thread &thread, PinOp op) {
  for (Expr word : thread.pack(thread.elementsOf(op.getValue()),
                               getElementTypeOrSelf(op.getValue())))
    thread.isa->pin(word);
}

void lower(Thread &thread, Exp2Op op) {
  Elements result;
  for (int64_t reg : llvm::seq(layoutOf(op.getSource()).numRegisters()))
    result.push_back({thread.isa->exp2(thread.scalar(op.getSource(), reg))});
  thread.define(op.getResult(), std::move(result));
}

void lower(Thread &thread, MmaOp op) {
  const MmaInstruction &instruction = *lookupMma(op.getInstruction());
  Type accType = op.getType().getElementType();
  Elements acc = thread.elementsOf(op.getAcc());
  auto wordsOf = [&](Value tile, ArrayRef<int64_t> registers) {
    const Elements &all = thread.elementsOf(tile);
    return thread.pack(
        llvm::map_to_vector(registers, [&](int64_t r) { return all[r]; }),
        getElementTypeOrSelf(tile));
  };
  for (const MmaIssue &issue :
       coverWithMma(instruction, layoutOf(op.getA()), layoutOf(op.getB()),
                    layoutOf(op.getAcc()))
           .value_or(std::vector<MmaIssue>())) {
    MmaOperands operands;
    operands.a = wordsOf(op.getA(), issue.a);
    operands.b = wordsOf(op.getB(), issue.b);
    for (int64_t reg : issue.c)
      operands.sums.push_back(thread.scalar(acc[reg], accType));
    for (auto [side, scales] : llvm::enumerate(op.getScales())) {
      int64_t index = issue.k / instruction.scaleBlock;
      operands.firstScale = index % kChunkScales;
      int64_t first = layoutOf(scales)
                          .registerOf({0, issue.origin[1 + side],
                                       index - operands.firstScale})
                          .value_or(0);
      operands.scales.append(wordsOf(
          scales, llvm::to_vector(llvm::seq(first, first + kChunkScales))));
    }
    for (auto [reg, sum] :
         llvm::zip_equal(issue.c, thread.isa->multiply(instruction, operands)))
      acc[reg] = {sum};
  }
  thread.define(op.getResult(), std::move(acc));
}

/// Widens a bf16 by its bits. In a word that is one instruction, where LLVM
/// would take two. LLVM 22 also takes bf16 to fit in f16, and would compute in
/// f16 what is widened from both and then rounded to f16.
static Value extendByBits(Thread &thread, Operation *op, Element input) {
  if (!isa<arith::ExtFOp>(op) ||
      !getElementTypeOrSelf(op->getOperand(0)).isBF16())
    return {};
  Builder &b = thread.b;
  Expr word = b(input.value);
  if (!input.isPacked())
    word = word.bitcast(b.getI16Type()).unsignedTo(b.getI32Type());
  return (input.bit == 16 ? word & 0xFFFF0000 : word << 16)
      .bitcast(b.getF32Type())
      .to(getElementTypeOrSelf(op->getResult(0)));
}

void lowerElementwise(Thread &thread, Operation *op) {
  // Broadcast operands repeat, and each combination needs computing only once.
  std::map<Elements, SmallVector<Value, 1>> computed;
  SmallVector<Elements> results(op->getNumResults());
  int64_t count = layoutOf(op->getResult(0)).numRegisters();
  for (int64_t reg = 0; reg < count; ++reg) {
    Elements inputs;
    for (Value operand : op->getOperands())
      inputs.push_back(isa<TensorType>(operand.getType())
                           ? thread.elementsOf(operand)[reg]
                           : Element{operand});
    SmallVector<Value, 1> &outputs = computed[inputs];
    if (outputs.empty())
      if (Value extended = extendByBits(thread, op, inputs.front()))
        outputs.push_back(extended);
    if (outputs.empty()) {
      Operation *copy = op->clone();
      for (auto [operand, input] :
           llvm::zip_equal(copy->getOpOperands(), inputs))
        operand.set(thread.scalar(input, getElementTypeOrSelf(operand.get())));
      for (OpResult result : copy->getResults())
        result.setType(getElementTypeOrSelf(result));
      llvm::append_range(outputs, thread.b.insert(copy)->getResults());
    }
    for (auto [elements, output] : llvm::zip_equal(results, outputs))
      elements.push_back({output});
  }
  for (auto [result, elements] : llvm::zip_equal(op->getResults(), results))
    thread.define(result, std::move(elements));
}

} // namespace lowp::tile
