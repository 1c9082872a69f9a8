//===- Rounding.cpp - From f32 to codes and stored scales -----------------===//

#include "Rounding.h"

#include "../FloatBits.h"

#include "lowp/Dialect/Lowp/IR/LowpDialect.h"

using namespace mlir;

namespace lowp::to_linalg {

using PhiloxWords = std::array<Scalar, 4>;

/// Philox4x32-10, of a 64-bit key and counter.
static PhiloxWords philox(Scalar key, Scalar counter) {
  Builder &b = key.builder();
  auto low = [&](Scalar x) { return x.to(b.getI32Type()); };
  auto high = [&](Scalar x) { return low(x >> 32); };
  Scalar key0 = low(key), key1 = high(key), zero = key0.like(0);
  PhiloxWords words = {low(counter), high(counter), zero, zero};
  for (int round = 0; round < 10; ++round) {
    Scalar first = words[0].zeroExtend(b.getI64Type()) * 0xD2511F53;
    Scalar second = words[2].zeroExtend(b.getI64Type()) * 0xCD9E8D57;
    words = {high(second) ^ words[1] ^ key0, low(second),
             high(first) ^ words[3] ^ key1, low(first)};
    key0 = key0 + 0x9E3779B9;
    key1 = key1 + 0xBB67AE85;
  }
  return words;
}

Scalar randomBits(Scalar seed, Scalar position) {
  PhiloxWords words = philox(seed, position >> 3);
  Scalar half = position.to(words[0].type()) & 7;
  Scalar word = words[0];
  for (int index = 1; index < 4; ++index)
    word = word.unless(half >= 2 * index, words[index]);
  return (word >> ((half & 1) << 4)) & 0xFFFF;
}

/// For magnitudes below 2^14, which leave room for 16 bits of fraction.
static Scalar roundByRandomBits(Scalar t, Scalar random) {
  Scalar fixedPoint = (t.abs() * 0x1p16).to(random.type());
  return ((fixedPoint + random) >> 16).to(t.type()).withSignOf(t);
}

Scalar roundToInteger(Scalar t, Scalar random) {
  t = t.clamp(-1024, 1024).unless(t.isNaN(), 0);
  if (random)
    return roundByRandomBits(t, random);
  // The sum has a step of 1. math.roundeven is a library call on some targets.
  return (t + 0x1.8p23) - 0x1.8p23;
}

Scalar roundToFloat(Scalar t, Type type, Scalar random) {
  FloatLimits limits(type);
  t = t.clamp(-limits.largest, limits.largest);
  if (!random)
    return t.to(type);
  Scalar binade = (t.abs().bits() >> 23).max(127 + limits.minExponent);
  Scalar step = powerOfTwo(binade - limits.fractionBits);
  Scalar steps = (t * invertPowerOfTwo(step)).unless(t.isNaN(), 0);
  return (roundByRandomBits(steps, random) * step)
      .unless(t.isNaN(), t)
      .to(type);
}

double largestCode(Type type) {
  return isa<FloatType>(type) ? FloatLimits(type).largest
                              : getCodeRange(type).max;
}

} // namespace lowp::to_linalg
