//===- Half.cpp - f16 and bf16 arithmetic, scalar and packed --------------===//
//
// Operands widen to f32. That has more than twice their precision, so a sum or
// product rounded to f32 and then to 16 bits equals one rounded once. An fma
// needs more care: it rounds to odd first, which a second rounding cannot harm.
//
//===----------------------------------------------------------------------===//

#include "Floats.h"

namespace lowp::sim {

/// a + b, made odd if it is inexact.
template <typename T>
LOWP_SIM_INLINE static T addRoundingToOdd(T a, T b) {
  T sum = a + b, bPart = sum - a;
  T error = (a - (sum - bPart)) + (b - bPart); // NaN if the sum is not finite.
  Storage<T> bits = toStorage(sum);
  Storage<T> overshot = (bits ^ toStorage(error)) >> (8 * sizeof(T) - 1);
  return fromStorage<T>(std::abs(error) > 0 ? (bits - overshot) | 1 : bits);
}

LOWP_SIM_INLINE static float narrowRoundingToOdd(double value) {
  auto nearest = float(value);
  double excess = std::abs(double(nearest)) - std::abs(value);
  uint32_t bits = toStorage(nearest);
  return fromStorage<float>(std::abs(excess) > 0 ? (bits - (excess > 0)) | 1
                                                 : bits);
}

template <typename Format>
LOWP_SIM_INLINE static float fmaRoundingToOdd(float a, float b, float c) {
  // A product of f16s is exact in f32, but one of bf16s can leave its range.
  if constexpr (std::is_same_v<Format, F16>)
    return addRoundingToOdd(a * b, c);
  else
    return narrowRoundingToOdd(addRoundingToOdd(double(a) * b, double(c)));
}

/// Computes both halves of each register. The high one of a scalar is unused.
template <typename Format, unsigned Sources, typename F>
LOWP_SIM_INLINE static void runHalves(Warp &warp, const Inst &inst,
                                      Mask lanes) {
  constexpr unsigned kHalves = 2 * kLanes;
  Flags flags = inst.flags;
  auto flush = [&](uint16_t (&halves)[kHalves]) {
    if (flags.ftz)
      for (uint16_t &half : halves)
        half = flushHalfIf<Format>(true, half);
  };
  uint16_t sources[Sources][kHalves], halves[kHalves];
  for (unsigned i = 0; i < Sources; ++i) {
    std::memcpy(sources[i], warp.values(inst.operands[i + 1]), sizeof(Row));
    flush(sources[i]);
  }
#pragma clang loop unroll(disable)
  for (unsigned i = 0; i < kHalves; ++i) {
    float value;
    [[clang::always_inline]] value =
        F{}(flags, Format::widen(sources[0][i]),
            Format::widen(sources[1 % Sources][i]),
            Format::widen(sources[2 % Sources][i]));
    halves[i] = Format::narrow(value);
  }
  flush(halves);
  if (flags.sat || flags.relu) {
#pragma clang loop unroll(disable) vectorize(disable)
    for (uint16_t &half : halves)
      half = half & 0x8000
                 ? 0
                 : Format::narrow(saturateIf(flags.sat, Format::widen(half)));
  }
  uint32_t result[kLanes];
  std::memcpy(result, halves, sizeof(result));
  storeResult(warp, inst.operands[0], result, lanes);
}

/// `F` takes the flags and three values, and uses the first `Sources`.
template <typename Format, unsigned Sources, typename F>
static void decodeHalves(Decoder &d, F) {
  d.takeDestinations(1, d.inst.type);
  for (unsigned i = 0; i < Sources; ++i)
    d.takeSources(1, d.inst.type);
  d.emit(forHost<runHalves<Format, Sources, F>>(d));
}

template <typename Format>
static void decodeHalfOperation(Decoder &d) {
  constexpr bool kBrain = std::is_same_v<Format, BF16>;
  std::string_view op = d.opcode();
  Flags &flags = d.inst.flags;
  flags.ftz = kBrain == (op == "ex2") && d.take("ftz");
  if (kBrain)
    d.needSm(80);

  if (op == "neg")
    return decodeHalves<Format, 1>(
        d, [](Flags, float a, float, float) { return -a; });
  if (op == "abs")
    return decodeHalves<Format, 1>(
        d, [](Flags, float a, float, float) { return std::abs(a); });
  if (op == "min" || op == "max") {
    d.needSm(80);
    takeExtremeMode(d);
    return decodeHalves<Format, 2>(d, [](Flags f, float a, float b, float) {
      return selectExtreme(f.mode, a, b);
    });
  }
  if (op == "fma") {
    d.needOneOf({"rn"});
    flags.sat = !kBrain && d.take("sat");
    flags.relu = !flags.sat && d.take("relu");
    return decodeHalves<Format, 3>(d, [](Flags, float a, float b, float c) {
      return fmaRoundingToOdd<Format>(a, b, c);
    });
  }

  if (kBrain)
    d.needSm(90);
  if (op == "ex2" || op == "tanh") {
    d.needOneOf({"approx"});
    flags.mode = op == "ex2";
    return decodeHalves<Format, 1>(d, [](Flags f, float a, float, float) {
      return f.mode ? std::exp2(a) : std::tanh(a);
    });
  }
  d.take("rn");
  flags.sat = !kBrain && d.take("sat");
  if (op == "add")
    return decodeHalves<Format, 2>(
        d, [](Flags, float a, float b, float) { return a + b; });
  if (op == "sub")
    return decodeHalves<Format, 2>(
        d, [](Flags, float a, float b, float) { return a - b; });
  d.require(op == "mul", "no form has this type");
  decodeHalves<Format, 2>(d,
                          [](Flags, float a, float b, float) { return a * b; });
}

void decodeHalfArithmetic(Decoder &d) {
  d.inst.type = d.takeType();
  if (d.inst.type.kind == Type::BFloat)
    decodeHalfOperation<BF16>(d);
  else
    decodeHalfOperation<F16>(d);
}

} // namespace lowp::sim
