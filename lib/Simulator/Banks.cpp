//===- Banks.cpp - Shared-memory bank conflicts ---------------------------===//

#include "SharedMemory.h"

#include <algorithm>
#include <bit>

namespace lowp::sim {

/// A wavefront serves one 128-byte line of banks, cut into `slots` units. Lanes
/// that ask for the same unit share it.
static unsigned countPhaseConflicts(const uint32_t *addresses, Mask lanes,
                                    unsigned shift, unsigned slots) {
  uint32_t units[kLanes][kLanes];
  uint8_t depths[kLanes] = {};
  unsigned deepest = 1;
  for (; lanes; lanes &= lanes - 1) {
    uint32_t unit = addresses[std::countr_zero(lanes)] >> shift;
    unsigned slot = unit & (slots - 1), depth = depths[slot], i = 0;
    while (i < depth && units[slot][i] != unit)
      ++i;
    if (i == depth) {
      units[slot][depths[slot]++] = unit;
      deepest = std::max(deepest, depth + 1);
    }
  }
  return deepest - 1;
}

unsigned countBankConflicts(const uint32_t *addresses, Mask lanes,
                            unsigned bytes) {
  unsigned shift = std::countr_zero(std::max(bytes, 4U));
  unsigned slots = 128 >> shift; // Also the number of lanes served together.
  Mask phase = kAllLanes >> (kLanes - slots);
  unsigned conflicts = 0;
  for (unsigned first = 0; first < kLanes; first += slots) {
    Mask served = lanes >> first & phase, touched = 0;
    if (!served)
      continue;
    for (unsigned i = 0; i < slots; ++i)
      touched |= 1U << (addresses[first + i] >> shift & (slots - 1));
    if (touched != phase)
      conflicts += countPhaseConflicts(addresses + first, served, shift, slots);
  }
  return conflicts;
}

} // namespace lowp::sim
