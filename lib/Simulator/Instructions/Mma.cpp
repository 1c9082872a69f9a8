//===- Mma.cpp - mma.sync -------------------------------------------------===//
//
// Every shape is built from pieces with 8 rows. Lanes 4g to 4g + 3 hold row g
// of a piece, so a register read from lane 0 to lane 31 is a row-major piece:
// 8 x K of A, or 8 x K of B transposed, with K elements in 4 lanes. A's
// registers run down M and then along K, and B's along K. An 8 x 8 piece of C
// takes two registers, for its even and odd columns, or one if it is f16.
//
//===----------------------------------------------------------------------===//

#include "TensorCore.h"

namespace lowp::sim {
namespace {

/// Finds registers in `Inst::operands`, which holds D, A, B and C.
struct MmaOperands {
  explicit MmaOperands(const Inst &inst)
      : regs(inst.operands.data()), mPieces(inst.flags.mode),
        kPieces(inst.immediate), perPiece(inst.type == kF16 ? 1 : 2) {}

  Reg d(unsigned m, unsigned i) const { return regs[m * perPiece + i]; }
  Reg a(unsigned m, unsigned k) const {
    return regs[mPieces * (perPiece + k) + m];
  }
  Reg b(unsigned k) const { return regs[mPieces * (perPiece + kPieces) + k]; }
  Reg c(unsigned m, unsigned i) const {
    return regs[mPieces * (perPiece + kPieces) + kPieces + m * perPiece + i];
  }

  const Reg *regs;
  unsigned mPieces, kPieces, perPiece;
};

struct TF32 {};

} // namespace

/// Returns whether the MMA is done, which it is when only counting.
LOWP_SIM_INLINE static bool skipIfCounting(Warp &warp, const Inst &inst,
                                           Mask lanes) {
  checkWholeWarp(warp, lanes);
  if (!warp.block->launch.options.countOnly)
    return false;
  MmaOperands mma(inst);
  for (unsigned i = 0; i < mma.mPieces * mma.perPiece; ++i)
    std::memset(warp.values(mma.regs[i]), 0,
                size_t(kLanes) * mma.regs[i].bits / 8);
  return true;
}

/// T is as wide as a lane of the registers.
template <typename T>
LOWP_SIM_INLINE static void readSums(Warp &warp, const MmaOperands &mma,
                                     unsigned m, T (&sums)[64]) {
  const T *even = warp.values<T>(mma.c(m, 0)),
          *odd = warp.values<T>(mma.c(m, 1));
  for (size_t lane = 0; lane < kLanes; ++lane) {
    sums[2 * lane] = even[lane];
    sums[2 * lane + 1] = odd[lane];
  }
}

template <typename T>
LOWP_SIM_INLINE static void writeSums(Warp &warp, const MmaOperands &mma,
                                      unsigned m, const T (&sums)[64]) {
  T even[kLanes], odd[kLanes];
  for (size_t lane = 0; lane < kLanes; ++lane) {
    even[lane] = sums[2 * lane];
    odd[lane] = sums[2 * lane + 1];
  }
  storeResult(warp, mma.d(m, 0), even, kAllLanes);
  storeResult(warp, mma.d(m, 1), odd, kAllLanes);
}

template <typename Format, size_t N>
LOWP_SIM_INLINE static void widenPiece(Warp &warp, Reg reg,
                                       float (&values)[N]) {
  for (unsigned i = 0; i < N; ++i) {
    if constexpr (std::is_same_v<Format, TF32>)
      values[i] = fromStorage<float>(warp.values(reg)[i] & 0xFFFFE000);
    else
      values[i] = Format::widen(warp.values<uint16_t>(reg)[i]);
  }
}

template <typename Format>
LOWP_SIM_INLINE static void runFloatMma(Warp &warp, const Inst &inst,
                                        Mask lanes) {
  if (skipIfCounting(warp, inst, lanes))
    return;
  constexpr unsigned kDepth = std::is_same_v<Format, TF32> ? 4 : 8;
  constexpr bool kIsF16 = std::is_same_v<Format, F16>;
  constexpr float kLeastNormal = kIsF16 ? 0x1p-14F : 0x1p-126F;
  MmaOperands mma(inst);
  bool halfSums = inst.type == kF16;

  float sums[2][64];
  bool moderate = !halfSums;
  for (unsigned m = 0; m < 2; ++m) {
    if (halfSums)
      widenPiece<F16>(warp, mma.c(m, 0), sums[m]);
    else
      readSums(warp, mma, m, sums[m]);
    moderate &= isModerate(sums[m], kModerateSum);
  }

  for (unsigned k = 0; k < mma.kPieces; ++k) {
    Factor<kDepth> a, b;
    widenPiece<Format>(warp, mma.b(k), a.values);
    for (unsigned i = 0; i < kDepth; ++i)
      for (unsigned n = 0; n < 8; ++n)
        b.values[i * 8 + n] = a.values[n * kDepth + i];
    b.findPowers(kLeastNormal);
    moderate &= kIsF16 || isModerate(b.values, kModerateFactor);
    for (unsigned m = 0; m < 2; ++m) {
      widenPiece<Format>(warp, mma.a(m, k), a.values);
      a.findPowers(kLeastNormal);
      moderate &= kIsF16 || isModerate(a.values, kModerateFactor);
      if (moderate)
        accumulateModerate(a, b, sums[m]);
      else
        accumulateAny(a, b, sums[m], inst.type);
    }
  }

  for (unsigned m = 0; m < 2; ++m) {
    if (!halfSums)
      writeSums(warp, mma, m, sums[m]);
    else
      for (unsigned i = 0; i < 64; ++i)
        warp.values<uint16_t>(mma.d(m, 0))[i] = F16::narrow(sums[m][i]);
  }
}

template <unsigned Bits>
LOWP_SIM_INLINE static void unpackPiece(Warp &warp, Reg reg, bool isSigned,
                                        int16_t *values) {
  const auto *bytes = warp.values<uint8_t>(reg);
  int sign = isSigned ? 1 << (Bits - 1) : 0;
  for (unsigned i = 0; i < sizeof(Row); ++i)
    for (unsigned part = 0; part < 8 / Bits; ++part)
      *values++ = int16_t(
          ((bytes[i] >> part * Bits & ((1 << Bits) - 1)) ^ sign) - sign);
}

template <unsigned Bits>
LOWP_SIM_INLINE static void runIntegerMma(Warp &warp, const Inst &inst,
                                          Mask lanes) {
  if (skipIfCounting(warp, inst, lanes))
    return;
  constexpr unsigned kDepth = 128 / Bits;
  MmaOperands mma(inst);
  int32_t products[2][64] = {}, sums[2][64];
  for (unsigned k = 0; k < mma.kPieces; ++k) {
    int16_t a[8 * kDepth], b[8 * kDepth];
    unpackPiece<Bits>(warp, mma.b(k), inst.otherType.kind == Type::Signed, b);
    for (unsigned m = 0; m < mma.mPieces; ++m) {
      unpackPiece<Bits>(warp, mma.a(m, k), inst.sourceType.kind == Type::Signed,
                        a);
#pragma clang loop unroll(disable) vectorize(disable)
      for (unsigned i = 0; i < 64; ++i) {
        int32_t dot = 0;
        for (unsigned j = 0; j < kDepth; ++j)
          dot += a[i / 8 * kDepth + j] * b[i % 8 * kDepth + j];
        products[m][i] += dot;
      }
    }
  }
  for (unsigned m = 0; m < mma.mPieces; ++m) {
    readSums(warp, mma, m, sums[m]);
    for (unsigned i = 0; i < 64; ++i)
      sums[m][i] =
          inst.flags.satFinite
              ? __builtin_elementwise_add_sat(sums[m][i], products[m][i])
              : int32_t(uint32_t(sums[m][i]) + products[m][i]);
  }
  for (unsigned m = 0; m < mma.mPieces; ++m)
    writeSums(warp, mma, m, sums[m]);
}

static void runDoubleMma(Warp &warp, const Inst &inst, Mask lanes) {
  if (skipIfCounting(warp, inst, lanes))
    return;
  MmaOperands mma(inst);
  double sums[2][64];
  for (unsigned m = 0; m < mma.mPieces; ++m) {
    readSums(warp, mma, m, sums[m]);
    for (unsigned k = 0; k < 4 * mma.kPieces; ++k) {
      const auto *a = warp.values<double>(mma.a(m, k / 4));
      const auto *b = warp.values<double>(mma.b(k / 4));
      for (unsigned i = 0; i < 64; ++i)
        sums[m][i] =
            std::fma(a[i / 8 * 4 + k % 4], b[i % 8 * 4 + k % 4], sums[m][i]);
    }
  }
  for (unsigned m = 0; m < mma.mPieces; ++m)
    writeSums(warp, mma, m, sums[m]);
}

/// Checks the types against the shape, and returns what runs them.
static Exec selectMma(Decoder &d, unsigned mPieces, unsigned kPieces) {
  Type sum = d.inst.type, a = d.inst.sourceType, b = d.inst.otherType;
  d.require(kPieces != 0, "no form has this shape");
  if (a == kF64 && b == kF64 && sum == kF64) {
    d.require(kPieces <= (mPieces == 1 ? 1 : 4), "no form has this shape");
    d.needSm(mPieces == 1 ? 80 : 90);
    d.take("rn");
    return runDoubleMma;
  }
  d.require(kPieces <= mPieces, "no form has this shape");
  if (a.isInteger() && b.isInteger() && a.bits == b.bits && a.bits <= 8 &&
      sum == kS32) {
    d.needSm(mPieces == 1 ? 75 : 80);
    d.inst.flags.satFinite = d.take("satfinite");
    return a.bits == 8 ? forHost<runIntegerMma<8>>(d) : runIntegerMma<4>;
  }
  d.require(mPieces == 2 && a == b &&
                (sum == kF32 || (sum == kF16 && a == kF16)),
            "no form has this shape and these types");
  d.needSm(a == kF16 && kPieces == 1 ? 75 : 80);
  if (a == kF16)
    return forHost<runFloatMma<F16>>(d);
  if (a == kBF16)
    return forHost<runFloatMma<BF16>>(d);
  d.require(a == kTF32, "no form has these types");
  return forHost<runFloatMma<TF32>>(d);
}

static void decodeMma(Decoder &d) {
  if (d.takeOneOf({"e4m3", "e5m2"}) >= 0) {
    d.needSm(89);
    d.refuse("FP8 is not supported");
  }
  takeSyncAligned(d);
  d.needOneOf({"row"});
  d.needOneOf({"col"});
  unsigned shape =
      d.needOneOf({"m8n8k4", "m8n8k8", "m8n8k16", "m8n8k32", "m8n8k64",
                   "m16n8k4", "m16n8k8", "m16n8k16", "m16n8k32", "m16n8k64"});
  Type sum = d.inst.type = d.takeType();
  d.inst.sourceType = d.takeType();
  d.inst.otherType = d.takeType();
  d.require(d.takeType() == sum, "C and D must have one type");

  Type reg = sum == kF64 ? kF64 : kB32;
  unsigned mPieces = 1 + shape / 5, depth = 4U << shape % 5;
  unsigned kPieces = depth * d.inst.sourceType.bits / (4 * reg.bits);
  Exec exec = selectMma(d, mPieces, kPieces);
  d.inst.flags.mode = mPieces;
  d.inst.immediate = kPieces;

  unsigned sumRegs = mPieces * (sum == kF16 ? 1 : 2);
  d.takeDestinations(sumRegs, reg);
  d.takeSources(mPieces * kPieces, reg);
  d.takeSources(kPieces, reg);
  d.takeSources(sumRegs, sum == kF32 ? kF32 : reg);
  d.emit(exec);
}

void addMmaOpcodes(OpcodeTable &table) { table.emplace("mma", decodeMma); }

} // namespace lowp::sim
