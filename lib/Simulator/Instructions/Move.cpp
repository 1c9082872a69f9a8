//===- Move.cpp - Copies, packing, and conversions of addresses -----------===//

#include "Access.h"
#include "Lanewise.h"

namespace lowp::sim {

void emitCopy(Decoder &d, Reg to, Reg from) {
  if (to.bits == 64)
    emitLanewise(d, {to, from}, [](uint64_t a) { return a; });
  else
    emitLanewise(d, {to, from}, [](uint32_t a) { return a; });
}

Reg emitNegation(Decoder &d, Reg predicate) {
  // This runs in the middle of decoding another instruction.
  Inst outer = std::exchange(d.inst, {.counted = false});
  d.inst.line = outer.line;
  d.inst.form = outer.form;
  Reg negated = d.symbols.newRegister(1);
  emitLanewise(d, {negated, predicate}, [](uint32_t a) { return ~a; });
  d.inst = std::move(outer);
  return negated;
}

/// The first of the parts is the lowest.
template <typename Whole, unsigned Parts>
LOWP_SIM_INLINE static void runPack(Warp &warp, const Inst &inst, Mask lanes) {
  constexpr unsigned kBits = 8 * sizeof(Whole) / Parts;
  Storage<Whole> result[kLanes] = {};
  for (unsigned i = 0; i < Parts; ++i) {
    const uint32_t *part = warp.values(inst.operands[1 + i]);
    for (unsigned lane = 0; lane < kLanes; ++lane)
      result[lane] |= Storage<Whole>(part[lane] & UINT32_MAX >> (32 - kBits))
                      << i * kBits;
  }
  storeResult(warp, inst.operands[0], result, lanes);
}

template <typename Whole, unsigned Parts>
LOWP_SIM_INLINE static void runUnpack(Warp &warp, const Inst &inst,
                                      Mask lanes) {
  const auto *whole = warp.values<Storage<Whole>>(inst.operands[Parts]);
  for (unsigned i = 0; i < Parts; ++i) {
    uint32_t result[kLanes];
    for (unsigned lane = 0; lane < kLanes; ++lane)
      result[lane] = whole[lane] >> i * (8 * sizeof(Whole) / Parts);
    storeResult(warp, inst.operands[i], result, lanes);
  }
}

static bool hasSeveralElements(const Operand &operand) {
  return operand.kind == Operand::Vector && operand.elements.size() > 1;
}

static void decodePacking(Decoder &d, Type type, const Operand &to,
                          const Operand &from) {
  bool packs = hasSeveralElements(from);
  const std::vector<Operand> &parts = packs ? from.elements : to.elements;
  d.require((parts.size() == 2 || parts.size() == 4) &&
                type.width() >= 8 * parts.size(),
            "expected two or four parts of at least 8 bits");
  Type partType{Type::Bits, uint8_t(type.width() / parts.size())};
  std::vector<Reg> &operands = d.inst.operands;
  if (packs)
    operands.push_back(d.destination(to, type));
  for (const Operand &part : parts)
    operands.push_back(packs ? d.source(part, partType)
                             : d.destination(part, partType));
  if (!packs)
    operands.push_back(d.source(from, type));
  visitWidth(d, type, [&]<typename T>() {
    if (parts.size() == 2)
      d.emit(packs ? forHost<runPack<T, 2>>(d) : forHost<runUnpack<T, 2>>(d));
    else
      d.emit(packs ? runPack<T, 4> : runUnpack<T, 4>);
  });
}

/// Time is the number of instructions so far, which keeps runs repeatable.
static void runReadClock(Warp &warp, const Inst &inst, Mask lanes) {
  forEachLane(lanes, [&](unsigned lane) {
    warp.set(inst.operands[0], lane, warp.block->stats.instructions);
  });
}

static void decodeMove(Decoder &d) {
  Type type = d.takeType();
  const Operand &to = d.takeOperand(), &from = d.takeOperand();
  if (hasSeveralElements(to) || hasSeveralElements(from))
    return decodePacking(d, type, to, from);
  Reg result = d.destination(to, type);
  if (from.name == "%clock" || from.name == "%clock64" ||
      from.name == "%globaltimer") {
    d.inst.operands = {result};
    return d.emit(runReadClock);
  }
  // Special registers such as %tid may be read as 16 bits.
  bool special = type.width() == 16 && findSpecialRegister(from.name);
  emitCopy(d, result, d.source(from, type, /*mayBeWider=*/special));
}

static void decodeConvertAddress(Decoder &d) {
  bool toSpace = d.take("to");
  Space space = d.takeSpace();
  d.require(space != Space::Generic, "it needs a state space");
  d.needOneOf({"u64"});
  uint64_t base = windowBase(space);
  emitLanewise(d,
               {d.takeDestination(kB64), d.takeSource(kB64),
                d.symbols.constant(toSpace ? -base : base, 64)},
               [](uint64_t a, uint64_t b) { return a + b; });
}

static void decodeIsInSpace(Decoder &d) {
  Space space = d.takeSpace();
  d.require(space != Space::Generic, "it needs a state space");
  d.inst.flags.mode = uint8_t(space);
  decodeScalar(d, [](Flags f, uint64_t address) {
    return toPred(spaceOfGeneric(address) == Space(f.mode));
  });
}

void addMoveOpcodes(OpcodeTable &table) {
  table.insert({{"mov", decodeMove},
                {"cvta", decodeConvertAddress},
                {"isspacep", decodeIsInSpace}});
}

} // namespace lowp::sim
