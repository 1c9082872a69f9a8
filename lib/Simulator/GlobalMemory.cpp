//===- GlobalMemory.cpp - Device allocations ------------------------------===//

#include "GlobalMemory.h"

#include "Fault.h"

namespace lowp::sim {

uint64_t GlobalMemory::allocate(uint64_t bytes) {
  if (bytes > kLargest)
    throw std::bad_alloc();
  // A base just below a multiple of 2^32 exposes pointer arithmetic that drops
  // a carry, and is aligned no better than the driver's are.
  constexpr uint64_t kOffsetInSlot = (uint64_t(1) << 35) - 512;
  uint64_t base = ((slots.size() + 1) << kSlotBits) + kOffsetInSlot;
  slots.push_back(std::make_unique<Allocation>(base, bytes));
  inUse += bytes;
  return base;
}

void GlobalMemory::free(uint64_t address) {
  uint64_t slot = (address >> kSlotBits) - 1;
  if (slot >= slots.size() || !slots[slot] || slots[slot]->base != address)
    fail(Status::InvalidValue, Hex{address},
         " is not the start of a live allocation");
  inUse -= slots[slot]->size;
  slots[slot].reset();
}

std::string GlobalMemory::describeMiss(uint64_t address, uint64_t bytes) const {
  uint64_t slot = (address >> kSlotBits) - 1;
  if (slot >= slots.size())
    return concat(bytes, " bytes at ", Hex{address}, ", in no allocation");
  if (!slots[slot])
    return concat(bytes, " bytes at ", Hex{address}, ", in a freed allocation");
  return concat(bytes, " bytes at offset ",
                int64_t(address - slots[slot]->base), " of the ",
                slots[slot]->size, "-byte allocation at ",
                Hex{slots[slot]->base});
}

} // namespace lowp::sim
