//===- Philox.h - The random bits of stochastic rounding --------*- C++ -*-===//

#ifndef LOWP_LIB_REFERENCE_QUANTIZE_PHILOX_H
#define LOWP_LIB_REFERENCE_QUANTIZE_PHILOX_H

#include <array>
#include <cstdint>

namespace lowp::reference {

/// The 16 bits that Philox4x32-10 gives the element at a row-major index.
inline uint16_t getNoise(uint64_t seed, uint64_t index) {
  auto low = [](uint64_t wide) { return static_cast<uint32_t>(wide); };
  auto high = [](uint64_t wide) { return static_cast<uint32_t>(wide >> 32); };
  std::array<uint32_t, 4> words = {low(index / 8), high(index / 8), 0, 0};
  std::array<uint32_t, 2> key = {low(seed), high(seed)};
  for (int round = 0; round < 10; ++round) {
    uint64_t first = uint64_t{0xD2511F53} * words[0];
    uint64_t second = uint64_t{0xCD9E8D57} * words[2];
    words = {high(second) ^ words[1] ^ key[0], low(second),
             high(first) ^ words[3] ^ key[1], low(first)};
    key = {key[0] + 0x9E3779B9, key[1] + 0xBB67AE85};
  }
  return words[index % 8 / 2] >> (index % 2 * 16);
}

} // namespace lowp::reference

#endif // LOWP_LIB_REFERENCE_QUANTIZE_PHILOX_H
