//===- Bits.cpp - Logic, shifts and bit fields ----------------------------===//

#include "Lanewise.h"

#include <algorithm>

namespace lowp::sim {

static Type takeBitsType(Decoder &d) {
  Type type = d.takeType();
  d.require(type.kind == Type::Bits, "expected a .b type");
  return type;
}

static void decodeLogic(Decoder &d) {
  std::string_view op = d.opcode();
  auto decode = [&]<typename T>() {
    if (op == "and")
      decodeLanewise(d,
                     [](T a, T b) { return T(toStorage(a) & toStorage(b)); });
    else if (op == "or")
      decodeLanewise(d,
                     [](T a, T b) { return T(toStorage(a) | toStorage(b)); });
    else if (op == "xor")
      decodeLanewise(d,
                     [](T a, T b) { return T(toStorage(a) ^ toStorage(b)); });
    else
      decodeLanewise(d, [](T a) { return T(~toStorage(a)); });
  };
  if (d.take("pred"))
    decode.operator()<Pred>();
  else
    visitWidth(d, takeBitsType(d), decode);
}

static void decodeLogicalNot(Decoder &d) {
  visitWidth(d, takeBitsType(d), [&]<typename T>() {
    decodeScalar(d, [](T a) { return T(a == 0); });
  });
}

/// Bit 4a + 2b + c of the table is the result for input bits a, b and c.
static void decodeLookUp3(Decoder &d) {
  d.needOneOf({"b32"});
  Reg result = d.takeDestination(kB32);
  Reg a = d.takeSource(kB32), b = d.takeSource(kB32), c = d.takeSource(kB32);
  d.inst.flags.mode = d.takeInteger();
  emitLanewise(
      d, {result, a, b, c}, [](Flags f, uint32_t x, uint32_t y, uint32_t z) {
        auto choose = [](uint32_t by, uint32_t zero, uint32_t one) {
          return zero ^ (by & (zero ^ one));
        };
        auto byZ = [&](unsigned bit) {
          return choose(z, -(f.mode >> bit & 1), -(f.mode >> (bit + 1) & 1));
        };
        return choose(x, choose(y, byZ(0), byZ(2)), choose(y, byZ(4), byZ(6)));
      });
}

static void decodeShiftLeft(Decoder &d) {
  visitWidth(d, takeBitsType(d), [&]<typename T>() {
    decodeLanewise(d, [](T a, uint32_t by) {
      return T(by < 8 * sizeof(T) ? Storage<T>(a) << by : 0);
    });
  });
}

static void decodeShiftRight(Decoder &d) {
  visitInteger(d, d.takeType(), [&]<typename T>() {
    decodeLanewise(d, [](T a, uint32_t by) {
      constexpr uint32_t kTop = 8 * sizeof(T) - 1;
      return T(std::is_signed_v<T> || by <= kTop ? a >> std::min(by, kTop) : 0);
    });
  });
}

static void decodeFunnelShift(Decoder &d) {
  d.inst.flags.mode = d.needOneOf({"r", "l"});
  d.inst.flags.sat = d.needOneOf({"wrap", "clamp"});
  d.needOneOf({"b32"});
  decodeLanewise(d, [](Flags f, uint32_t low, uint32_t high, uint32_t by) {
    by = f.sat ? std::min(by, 32U) : by & 31;
    return uint32_t((uint64_t(high) << 32 | low) >> (f.mode ? 32 - by : by));
  });
}

/// Each nibble of the selector picks a byte, or with its top bit, that byte's
/// sign.
LOWP_SIM_INLINE static uint32_t permuteBytes(uint32_t a, uint32_t b,
                                             uint32_t selector) {
  uint32_t result = 0;
#pragma clang loop unroll(full)
  for (unsigned i = 0; i < 4; ++i) {
    uint32_t nibble = selector >> 4 * i;
    uint32_t byte = (nibble & 4 ? b : a) >> 8 * (nibble & 3);
    result |= ((nibble & 8 ? -(byte >> 7 & 1) : byte) & 0xFF) << 8 * i;
  }
  return result;
}

static void decodePermute(Decoder &d) {
  d.needOneOf({"b32"});
  int mode = d.takeOneOf({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  if (mode < 0)
    return decodeLanewise(d, [](uint32_t a, uint32_t b, uint32_t selector) {
      return permuteBytes(a, b, selector);
    });
  d.inst.flags.mode = mode;
  decodeScalar(d, [](Flags f, uint32_t a, uint32_t b, uint32_t choice) {
    static constexpr uint16_t kSelectors[6][4] = {
        {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
        {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
        {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
    return permuteBytes(a, b, kSelectors[f.mode][choice & 3]);
  });
}

template <typename U>
LOWP_SIM_INLINE static U lowBits(uint32_t count) {
  return count < 8 * sizeof(U) ? U((U(1) << count) - 1) : U(~U(0));
}

static void decodeFieldExtract(Decoder &d) {
  Type type = d.takeType();
  d.require(type.bits >= 32 && type.kind != Type::Bits,
            "no form has this type");
  visitInteger(d, type, [&]<typename T>() {
    if constexpr (sizeof(T) >= 4)
      decodeLanewise(d, [](T a, uint32_t start, uint32_t length) {
        using U = std::make_unsigned_t<T>;
        constexpr uint32_t kTop = 8 * sizeof(T) - 1;
        start &= 0xFF;
        length &= 0xFF;
        U inside =
            start <= kTop ? lowBits<U>(std::min(length, kTop + 1 - start)) : 0;
        U field = U(a) >> (start & kTop) & inside;
        bool negative = std::is_signed_v<T> && length &&
                        (U(a) >> std::min(start + length - 1, kTop) & 1);
        return negative ? field | ~inside : field;
      });
  });
}

static void decodeFieldInsert(Decoder &d) {
  auto decode = [&]<typename T>() {
    decodeLanewise(d, [](T field, T into, uint32_t start, uint32_t length) {
      start &= 0xFF;
      if (start >= 8 * sizeof(T))
        return into;
      T inside = lowBits<T>(length & 0xFF) << start;
      return T((into & ~inside) | (field << start & inside));
    });
  };
  if (d.needOneOf({"b32", "b64"}) == 0)
    decode.operator()<uint32_t>();
  else
    decode.operator()<uint64_t>();
}

static void decodeBitCount(Decoder &d) {
  auto decode = [&]<typename T>() {
    if (d.opcode() == "popc")
      decodeScalar(d, [](T a) { return uint32_t(std::popcount(a)); });
    else if (d.opcode() == "clz")
      decodeScalar(d, [](T a) { return uint32_t(std::countl_zero(a)); });
    else
      decodeScalar(d, [](T a) {
        return T(__builtin_bitreverse64(a) >> (64 - 8 * sizeof(T)));
      });
  };
  if (d.needOneOf({"b32", "b64"}) == 0)
    decode.operator()<uint32_t>();
  else
    decode.operator()<uint64_t>();
}

static void decodeFindBit(Decoder &d) {
  d.inst.flags.mode = d.take("shiftamt");
  visitInteger(d, d.takeType(), [&]<typename T>() {
    decodeScalar(d, [](Flags f, T a) {
      auto bits = std::make_unsigned_t<T>(a < T(0) ? ~a : a);
      if (!bits)
        return UINT32_MAX;
      return uint32_t(f.mode ? std::countl_zero(bits)
                             : std::bit_width(bits) - 1);
    });
  });
}

static void decodeBitMask(Decoder &d) {
  d.inst.flags.sat = d.needOneOf({"wrap", "clamp"});
  d.needOneOf({"b32"});
  decodeScalar(d, [](Flags f, uint32_t start, uint32_t length) {
    if (f.sat && start >= 32)
      return 0U;
    return lowBits<uint32_t>(f.sat ? length : length & 31) << (start & 31);
  });
}

static void decodeExtendFromBit(Decoder &d) {
  d.inst.flags.sat = d.needOneOf({"wrap", "clamp"});
  d.inst.flags.mode = d.needOneOf({"u32", "s32"});
  decodeScalar(d, [](Flags f, uint32_t a, uint32_t length) {
    auto inside = lowBits<uint32_t>(f.sat ? length : length & 31);
    bool negative = f.mode && (a & (inside ^ inside >> 1));
    return negative ? a | ~inside : a & inside;
  });
}

void addBitOpcodes(OpcodeTable &table) {
  table.insert({{"and", decodeLogic},
                {"or", decodeLogic},
                {"xor", decodeLogic},
                {"not", decodeLogic},
                {"cnot", decodeLogicalNot},
                {"lop3", decodeLookUp3},
                {"shl", decodeShiftLeft},
                {"shr", decodeShiftRight},
                {"shf", decodeFunnelShift},
                {"prmt", decodePermute},
                {"bfe", decodeFieldExtract},
                {"bfi", decodeFieldInsert},
                {"popc", decodeBitCount},
                {"clz", decodeBitCount},
                {"brev", decodeBitCount},
                {"bfind", decodeFindBit},
                {"bmsk", decodeBitMask},
                {"szext", decodeExtendFromBit}});
}

} // namespace lowp::sim
