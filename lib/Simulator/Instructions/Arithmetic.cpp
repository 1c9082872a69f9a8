//===- Arithmetic.cpp - Integer arithmetic --------------------------------===//

#include "Lanewise.h"

#include <algorithm>

namespace lowp::sim {

/// Twice as wide as T, and of the same signedness.
template <typename T>
using Doubled = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 2, int32_t,
                       std::conditional_t<sizeof(T) == 4, int64_t, __int128>>,
    std::conditional_t<
        sizeof(T) == 2, uint32_t,
        std::conditional_t<sizeof(T) == 4, uint64_t, unsigned __int128>>>;

template <typename T>
LOWP_SIM_INLINE static T multiplyHigh(T a, T b) {
  return T(Doubled<T>(a) * Doubled<T>(b) >> 8 * sizeof(T));
}

LOWP_SIM_INLINE static int32_t saturateToS32(int64_t value) {
  return int32_t(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX));
}

static Type takeIntegerType(Decoder &d) {
  Type type = d.takeType();
  d.require(type.kind == Type::Signed || type.kind == Type::Unsigned,
            "expected a signed or unsigned type");
  return type;
}

/// The bits of Flags::mode in instructions that use the carry flag.
constexpr uint8_t kCarryIn = 1, kCarryOut = 2, kBorrows = 4;

static void runWithCarry(Warp &warp, const Inst &inst, Mask lanes) {
  uint8_t mode = inst.flags.mode;
  uint32_t *carry = warp.values(inst.operands[3]);
  forEachLane(lanes, [&](unsigned lane) {
    unsigned __int128 a = warp.get(inst.operands[1], lane);
    unsigned __int128 b = warp.get(inst.operands[2], lane);
    b += mode & kCarryIn ? carry[lane] & 1 : 0;
    unsigned __int128 result = mode & kBorrows ? a - b : a + b;
    warp.set(inst.operands[0], lane, uint64_t(result));
    if (mode & kCarryOut)
      carry[lane] = uint32_t(result >> inst.operands[0].bits) & 1;
  });
}

/// add.cc, addc, sub.cc, subc, mad.cc and madc.
static void decodeWithCarry(Decoder &d, bool carryOut) {
  std::string_view op = d.opcode();
  Type type = takeIntegerType(d);
  d.require(type.bits >= 32, "no form has this type");
  Reg result = d.takeDestination(type), a = d.takeSource(type);
  if (op.starts_with("mad")) {
    d.inst.flags.mode = d.needOneOf({"lo", "hi"});
    Reg product = d.symbols.newRegister(type.bits), b = d.takeSource(type);
    visitInteger(d, type, [&]<typename T>() {
      emitLanewise(d, {product, a, b}, [](Flags f, T x, T y) {
        return f.mode ? multiplyHigh(x, y) : T(Doubled<T>(x) * y);
      });
    });
    a = product;
  }
  d.inst.flags.mode = (op.ends_with('c') ? kCarryIn : 0) |
                      (carryOut ? kCarryOut : 0) |
                      (op.starts_with("sub") ? kBorrows : 0);
  d.inst.operands = {result, a, d.takeSource(type), d.symbols.carryFlag()};
  d.emit(runWithCarry);
}

static void decodeCarryIn(Decoder &d) { decodeWithCarry(d, d.take("cc")); }

static void decodeAddSubtract(Decoder &d) {
  if (d.take("cc"))
    return decodeWithCarry(d, true);
  bool adds = d.opcode() == "add";
  Type type = takeIntegerType(d);
  if (type == kS32 && d.take("sat")) {
    d.inst.flags.mode = adds;
    return decodeScalar(d, [](Flags f, int32_t a, int32_t b) {
      return saturateToS32(f.mode ? int64_t(a) + b : int64_t(a) - b);
    });
  }
  visitWidth(d, type, [&]<typename T>() {
    if (adds)
      decodeLanewise(d, [](T a, T b) { return T(a + b); });
    else
      decodeLanewise(d, [](T a, T b) { return T(a - b); });
  });
}

static void decodeMultiply(Decoder &d) {
  bool adds = d.opcode() == "mad";
  if (adds && d.take("cc"))
    return decodeWithCarry(d, true);
  enum : uint8_t { Low, High, Wide };
  unsigned part = d.needOneOf({"lo", "hi", "wide"});
  Type type = takeIntegerType(d);
  if (part == Low)
    return visitWidth(d, type, [&]<typename T>() {
      if (adds)
        decodeLanewise(d,
                       [](T a, T b, T c) { return T(Storage<T>(a) * b + c); });
      else
        decodeLanewise(d, [](T a, T b) { return T(Storage<T>(a) * b); });
    });

  visitInteger(d, type, [&]<typename T>() {
    using W = Doubled<T>;
    if (part == High && adds)
      decodeScalar(d, [](T a, T b, T c) {
        return T(Storage<T>(multiplyHigh(a, b)) + Storage<T>(c));
      });
    else if (part == High)
      decodeLanewise(d, [](T a, T b) { return multiplyHigh(a, b); });
    else if constexpr (sizeof(T) == 8)
      d.refuse(".wide needs a type of 16 or 32 bits");
    else if (adds)
      decodeLanewise(d, [](T a, T b, Storage<W> c) {
        return Storage<W>(W(a) * W(b)) + c;
      });
    else
      decodeLanewise(d, [](T a, T b) { return W(a) * W(b); });
  });
}

/// Division by zero is unspecified, and here gives all ones.
static void decodeDivide(Decoder &d) {
  d.inst.flags.mode = d.opcode() == "rem";
  visitInteger(d, takeIntegerType(d), [&]<typename T>() {
    decodeScalar(d, [](Flags f, T a, T b) {
      if (b == 0)
        return T(-1);
      if (std::is_signed_v<T> && b == T(-1))
        return T(f.mode ? 0 : -Storage<T>(a));
      return T(f.mode ? a % b : a / b);
    });
  });
}

static void decodeSignChange(Decoder &d) {
  d.inst.flags.mode = d.opcode() == "neg";
  Type type = d.takeType();
  d.require(type.kind == Type::Signed, "expected a signed type");
  visitWidth(d, type, [&]<typename T>() {
    decodeLanewise(d, [](Flags f, T a) {
      return T(f.mode || std::make_signed_t<T>(a) < 0 ? -a : a);
    });
  });
}

static void decodeIntegerExtreme(Decoder &d) {
  d.inst.flags.mode = d.opcode() == "max";
  Type type = takeIntegerType(d);
  d.inst.flags.relu = type == kS32 && d.take("relu");
  if (d.inst.flags.relu)
    d.needSm(90);
  visitInteger(d, type, [&]<typename T>() {
    decodeLanewise(d, [](Flags f, T a, T b) {
      T extreme = f.mode ? std::max(a, b) : std::min(a, b);
      return f.relu ? std::max<T>(extreme, 0) : extreme;
    });
  });
}

static void decodeAbsoluteDifference(Decoder &d) {
  visitInteger(d, takeIntegerType(d), [&]<typename T>() {
    decodeScalar(d, [](T a, T b, T c) {
      using U = Storage<T>;
      return T(U(c) + U(std::max(a, b)) - U(std::min(a, b)));
    });
  });
}

/// The bits of Flags::mode in the dot products and 24-bit multiplies.
constexpr uint8_t kSignedA = 1, kSignedB = 2, kHighPart = 4;

LOWP_SIM_INLINE static int32_t extractField(uint32_t word, unsigned index,
                                            unsigned bits, bool isSigned) {
  word <<= 32 - bits * (index + 1);
  return isSigned ? int32_t(word) >> (32 - bits) : int32_t(word >> (32 - bits));
}

static void decodeMultiply24(Decoder &d) {
  d.inst.flags.mode = (d.needOneOf({"lo", "hi"}) ? kHighPart : 0) |
                      (d.needOneOf({"u32", "s32"}) ? kSignedA : 0);
  Reg result = d.takeDestination(kB32);
  Reg a = d.takeSource(kB32), b = d.takeSource(kB32);
  Reg c =
      d.opcode() == "mad24" ? d.takeSource(kB32) : d.symbols.constant(0, 32);
  emitLanewise(
      d, {result, a, b, c}, [](Flags f, uint32_t x, uint32_t y, uint32_t z) {
        int64_t product = int64_t(extractField(x, 0, 24, f.mode & kSignedA)) *
                          extractField(y, 0, 24, f.mode & kSignedA);
        return uint32_t(product >> (f.mode & kHighPart ? 16 : 0)) + z;
      });
}

static void decodeDotProduct(Decoder &d) {
  Type aType = takeIntegerType(d), bType = takeIntegerType(d);
  d.require(aType.bits == 32 && bType.bits == 32, "no form has this type");
  d.inst.flags.mode =
      (aType == kS32 ? kSignedA : 0) | (bType == kS32 ? kSignedB : 0);
  if (d.opcode() == "dp4a")
    return decodeLanewise(d, [](Flags f, uint32_t a, uint32_t b, uint32_t c) {
      for (unsigned i = 0; i < 4; ++i)
        c += extractField(a, i, 8, f.mode & kSignedA) *
             extractField(b, i, 8, f.mode & kSignedB);
      return c;
    });
  d.inst.flags.mode |= d.needOneOf({"lo", "hi"}) ? kHighPart : 0;
  decodeScalar(d, [](Flags f, uint32_t a, uint32_t b, uint32_t c) {
    for (unsigned i = 0; i < 2; ++i)
      c += extractField(a, i, 16, f.mode & kSignedA) *
           extractField(b, i + (f.mode & kHighPart ? 2 : 0), 8,
                        f.mode & kSignedB);
    return c;
  });
}

template <DecodeFunction ForIntegers>
static void decodeByType(Decoder &d) {
  if (d.peekType().isFloat())
    decodeFloatArithmetic(d);
  else
    ForIntegers(d);
}

void addArithmeticOpcodes(OpcodeTable &table) {
  table.insert({{"add", decodeByType<decodeAddSubtract>},
                {"sub", decodeByType<decodeAddSubtract>},
                {"mul", decodeByType<decodeMultiply>},
                {"mad", decodeByType<decodeMultiply>},
                {"div", decodeByType<decodeDivide>},
                {"rem", decodeDivide},
                {"neg", decodeByType<decodeSignChange>},
                {"abs", decodeByType<decodeSignChange>},
                {"min", decodeByType<decodeIntegerExtreme>},
                {"max", decodeByType<decodeIntegerExtreme>},
                {"addc", decodeCarryIn},
                {"subc", decodeCarryIn},
                {"madc", decodeCarryIn},
                {"sad", decodeAbsoluteDifference},
                {"mul24", decodeMultiply24},
                {"mad24", decodeMultiply24},
                {"dp4a", decodeDotProduct},
                {"dp2a", decodeDotProduct}});
}

} // namespace lowp::sim
