//===- Compare.cpp - Comparisons and selections ---------------------------===//

#include "Floats.h"

namespace lowp::sim {

/// A comparison's Flags::mode is the set of outcomes for which it holds.
constexpr uint8_t kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;

template <typename T>
LOWP_SIM_INLINE static Pred compareValues(uint8_t mode, T a, T b) {
  uint32_t outcome = a < b    ? kLess
                     : a == b ? kEqual
                     : a > b  ? kGreater
                              : kUnordered;
  return toPred(outcome & mode);
}

static uint8_t takeComparison(Decoder &d, Type type) {
  // Each list is in order of the mode, from 1.
  if (int index = d.takeOneOf({"lt", "eq", "le", "gt", "ne", "ge"});
      index >= 0) {
    d.require(type.kind != Type::Bits || index == 1 || index == 4,
              ".b types have no order");
    return index + 1;
  }
  if (type.isFloat())
    return 7 + d.needOneOf(
                   {"num", "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  d.require(type.kind == Type::Unsigned, "expected a comparison");
  constexpr uint8_t kModes[] = {kLess, kLess | kEqual, kGreater,
                                kGreater | kEqual};
  return kModes[d.needOneOf({"lo", "ls", "hi", "hs"})];
}

/// For packed types, compares the given half.
static void emitComparison(Decoder &d, Type type, Reg result, Reg a, Reg b,
                           unsigned half) {
  auto emitHalves = [&]<typename Format>() {
    emitLanewise(d, {result, a, b, d.symbols.constant(uint64_t(16) * half, 32)},
                 [](Flags f, uint32_t x, uint32_t y, uint32_t shift) {
                   return compareValues(
                       f.mode,
                       Format::widen(flushHalfIf<Format>(f.ftz, x >> shift)),
                       Format::widen(flushHalfIf<Format>(f.ftz, y >> shift)));
                 });
  };
  auto emitScalars = [&]<typename T>() {
    emitLanewise(d, {result, a, b}, [](Flags f, T x, T y) {
      if constexpr (std::is_floating_point_v<T>)
        return compareValues(f.mode, flushIf(f.ftz, x), flushIf(f.ftz, y));
      else
        return compareValues(f.mode, x, y);
    });
  };
  if (type.kind == Type::BFloat) {
    d.needSm(90);
    emitHalves.operator()<BF16>();
  } else if (type.isHalf()) {
    emitHalves.operator()<F16>();
  } else if (type == kF32) {
    emitScalars.operator()<float>();
  } else if (type == kF64) {
    emitScalars.operator()<double>();
  } else {
    visitInteger(d, type, emitScalars);
  }
}

/// Takes the sources of setp or set, and leaves `count` results in new
/// registers. The second is the high half's for a packed type, and otherwise
/// comes from the negated comparison.
static std::array<Reg, 2> emitPredicates(Decoder &d, Type type, unsigned count,
                                         Reg intoIfOnly = {}) {
  d.inst.flags.ftz = type.isFloat() && d.take("ftz");
  uint8_t mode = takeComparison(d, type);
  int combine = d.takeOneOf({"and", "or", "xor"});
  Reg a = d.takeSource(type), b = d.takeSource(type);
  Reg other = combine >= 0 ? d.takeSource(kPred) : Reg{};

  std::array<Reg, 2> results;
  for (unsigned i = 0; i < count; ++i) {
    bool direct = intoIfOnly && count == 1 && combine < 0;
    results[i] = direct ? intoIfOnly : d.symbols.newRegister(1);
    d.inst.flags.mode = i == 1 && type.count == 1 ? ~mode : mode;
    emitComparison(d, type, results[i], a, b, type.count == 2 ? i : 0);
    if (combine < 0)
      continue;
    d.inst.flags.mode = combine;
    emitLanewise(d, {results[i], results[i], other},
                 [](Flags f, uint32_t x, uint32_t y) {
                   return f.mode == 0 ? x & y : f.mode == 1 ? x | y : x ^ y;
                 });
  }
  return results;
}

static void decodeSetPredicate(Decoder &d) {
  Type type = d.takeType();
  const Operand &target = d.takeOperand();
  unsigned count = target.kind == Operand::Pair ? 2 : 1;
  std::array<Reg, 2> targets;
  for (unsigned i = 0; i < count; ++i)
    targets[i] = d.destination(count == 2 ? target.elements[i] : target, kPred);
  std::array<Reg, 2> results = emitPredicates(d, type, count, targets[0]);
  for (unsigned i = 0; i < count; ++i)
    if (results[i].row != targets[i].row)
      emitCopy(d, targets[i], results[i]);
}

/// set gives 1.0 or all ones for true, in each half if the sources are packed.
static void decodeSet(Decoder &d) {
  Type resultType = d.takeType(), type = d.takeType();
  d.require(resultType.width() == 16 || resultType.width() == 32,
            "no form has this type");
  Reg target = d.takeDestination(resultType);
  std::array<Reg, 2> results = emitPredicates(d, type, type.count);
  uint64_t one = UINT32_MAX;
  if (resultType.isFloat())
    one =
        encodeFloat(resultType.element(), ExactValue::of(1), Rounding::Nearest);
  if (type.count == 2)
    one = (one & 0xFFFF) * 0x10001;
  emitLanewise(d,
               {target, results[0], results[type.count - 1],
                d.symbols.constant(one, 32)},
               [](uint32_t low, uint32_t high, uint32_t value) {
                 return ((low & 0xFFFF) | high << 16) & value;
               });
}

static void emitSelect(Decoder &d, Reg result, Reg a, Reg b, Reg predicate) {
  auto emit = [&]<typename T>() {
    emitLanewise(d, {result, a, b, predicate},
                 [](T x, T y, Pred p) { return p == Pred::False ? y : x; });
  };
  if (result.bits == 64)
    emit.operator()<uint64_t>();
  else
    emit.operator()<uint32_t>();
}

/// selp chooses by a predicate, and slct by whether a number is at least zero.
static void decodeSelect(Decoder &d) {
  Type type = d.takeType();
  d.require(type.width() >= 16, "no form has this type");
  Reg result = d.takeDestination(type);
  Reg a = d.takeSource(type), b = d.takeSource(type);
  if (d.opcode() == "selp")
    return emitSelect(d, result, a, b, d.takeSource(kPred));

  Type testType = d.needOneOf({"s32", "f32"}) ? kF32 : kS32;
  d.inst.flags.ftz = d.take("ftz");
  d.inst.flags.mode = kGreater | kEqual;
  Reg predicate = d.symbols.newRegister(1);
  emitComparison(d, testType, predicate, d.takeSource(testType),
                 d.symbols.constant(0, 32), 0);
  emitSelect(d, result, a, b, predicate);
}

void addCompareOpcodes(OpcodeTable &table) {
  table.insert({{"setp", decodeSetPredicate},
                {"set", decodeSet},
                {"selp", decodeSelect},
                {"slct", decodeSelect}});
}

} // namespace lowp::sim
