//===- Atomic.cpp - atom and red ------------------------------------------===//

#include "Access.h"
#include "Floats.h"

namespace lowp::sim {
namespace {
enum class AtomicOp : uint8_t {
  And,
  Or,
  Xor,
  Exch,
  Cas,
  Add,
  Inc,
  Dec,
  Min,
  Max
};
} // namespace

static uint64_t combineFloats(const Inst &inst, uint64_t old,
                              uint64_t operand) {
  Type element = inst.type.element();
  // Only f32 in global memory flushes subnormals.
  Flags flags{.ftz = element == kF32 && inst.space != Space::Shared};
  if (element == kF64)
    return toStorage(fromStorage<double>(old) + fromStorage<double>(operand));
  if (element == kF32)
    return toStorage(finishFloat(
        flags, flushIf(flags.ftz, fromStorage<float>(old)) +
                   flushIf(flags.ftz, fromStorage<float>(operand))));

  auto op = AtomicOp(inst.flags.mode);
  uint64_t result = 0;
  for (unsigned shift = 0; shift < inst.type.width(); shift += 16) {
    double a = decodeFloat(element, old >> shift);
    double b = decodeFloat(element, operand >> shift);
    double value =
        op == AtomicOp::Add
            ? a + b
            : selectExtreme(op == AtomicOp::Max ? kTakeMax : 0, a, b);
    result |= encodeFloat(element, ExactValue::of(value), Rounding::Nearest)
              << shift;
  }
  return result;
}

static uint64_t combineAtomically(const Inst &inst, uint64_t old, uint64_t b,
                                  uint64_t c) {
  if (inst.type.isFloat())
    return combineFloats(inst, old, b);
  uint64_t top = uint64_t(1) << (inst.type.bits - 1);
  b &= 2 * top - 1;
  uint64_t sign = inst.type.kind == Type::Signed ? top : 0;
  bool less = (old ^ sign) < (b ^ sign);
  switch (AtomicOp(inst.flags.mode)) {
  case AtomicOp::And:
    return old & b;
  case AtomicOp::Or:
    return old | b;
  case AtomicOp::Xor:
    return old ^ b;
  case AtomicOp::Exch:
    return b;
  case AtomicOp::Cas:
    return old == b ? c : old;
  case AtomicOp::Add:
    return old + b;
  case AtomicOp::Inc:
    return old >= b ? 0 : old + 1;
  case AtomicOp::Dec:
    return old == 0 || old > b ? b : old - 1;
  case AtomicOp::Min:
    return less ? old : b;
  case AtomicOp::Max:
    break;
  }
  return less ? b : old;
}

/// Operands: the results, as many sources, and the value that cas stores. Lanes
/// take effect in order.
static void runAtomic(Warp &warp, const Inst &inst, Mask lanes) {
  size_t size = inst.type.width() / 8, count = inst.bytes / size;
  uint8_t data[kLanes * 16];
  forEachLane(lanes, [&](unsigned lane) {
    loadLanes(warp, inst, 1U << lane, data);
    uint64_t old[8] = {};
    for (size_t i = 0; i < count; ++i) {
      uint8_t *element = data + size_t(lane) * inst.bytes + i * size;
      std::memcpy(&old[i], element, size);
      uint64_t value = combineAtomically(
          inst, old[i], warp.get(inst.operands[count + i], lane),
          warp.get(inst.operands.back(), lane));
      warp.block->changes += std::memcmp(element, &value, size) != 0;
      std::memcpy(element, &value, size);
    }
    storeLanes(warp, inst, 1U << lane, data);
    for (size_t i = 0; i < count; ++i)
      warp.set(inst.operands[i], lane, old[i]);
  });
}

static void decodeAtomic(Decoder &d) {
  d.inst.space = d.takeSpace();
  d.require(d.inst.space == Space::Generic || d.inst.space == Space::Global ||
                d.inst.space == Space::Shared,
            "atomics need global or shared memory");
  takeOrdering(d, Ordering::Relaxed);
  auto op = AtomicOp(d.inst.flags.mode =
                         d.needOneOf({"and", "or", "xor", "exch", "cas", "add",
                                      "inc", "dec", "min", "max"}));
  unsigned count = 1U << (d.takeOneOf({"v2", "v4", "v8"}) + 1);
  Type type = d.inst.type = d.takeType();
  d.require(type.width() >= 16 && count * type.width() <= 128,
            "no form has this type");
  d.require(!type.isFloat() || op == AtomicOp::Add ||
                (op >= AtomicOp::Min && type.isHalf() && count > 1),
            "no form has this type");
  d.inst.bytes = count * type.width() / 8;
  if (type.isHalf())
    d.needOneOf({"noftz"});
  if (count > 1 || type.kind == Type::BFloat)
    d.needSm(90);
  bool hasPolicy = takeCacheHints(d);

  if (d.opcode() == "atom")
    d.takeDestinations(count, type);
  else
    d.inst.operands.assign(count, d.symbols.newRegister(type.width()));
  d.takeAddress();
  d.takeSources(count, type);
  if (op == AtomicOp::Cas)
    d.takeSources(1, type);
  if (hasPolicy)
    takeCachePolicy(d);
  d.emit(runAtomic);
}

void addAtomicOpcodes(OpcodeTable &table) {
  table.insert({{"atom", decodeAtomic}, {"red", decodeAtomic}});
}

} // namespace lowp::sim
