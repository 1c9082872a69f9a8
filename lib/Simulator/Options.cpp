//===- Options.cpp - The devices played, and how launches run -------------===//

#include "Options.h"

#include "Fault.h"

#include <charconv>

namespace lowp::sim {

static constexpr Device kDevices[] = {
    {"sm_80", 80, 108, 166912, 2048, 32, 40, 80},
    {"sm_86", 86, 72, 101376, 1536, 16, 6, 24},
    {"sm_89", 89, 128, 101376, 1536, 24, 72, 24},
    {"sm_90a", 90, 132, 232448, 2048, 32, 50, 80},
    {"sm_100a", 100, 148, 232448, 2048, 32, 126, 180},
    {"sm_120a", 120, 170, 101376, 1536, 24, 96, 32},
};

const Device *findDeviceFor(unsigned sm) {
  for (const Device &device : kDevices)
    if (device.sm >= sm)
      return &device;
  return nullptr;
}

std::string listDevices() {
  std::string list;
  for (const Device &device : kDevices)
    list += concat(list.empty()                        ? ""
                   : &device + 1 == std::end(kDevices) ? " or "
                                                       : ", ",
                   device.target);
  return list;
}

static uint64_t parseOptionNumber(std::string_view name, std::string_view value,
                                  uint64_t least, uint64_t most) {
  uint64_t number = 0;
  const char *begin = value.data(), *end = begin + value.size();
  auto [stop, error] = std::from_chars(begin, end, number);
  if (error != std::errc() || stop != end || number < least || number > most)
    fail(Status::InvalidValue, "option '", name, "' takes an integer from ",
         least, " to ", most, ", not '", value, "'");
  return number;
}

static const Device *parseDeviceName(std::string_view value) {
  if (value == "auto")
    return nullptr;
  for (const Device &device : kDevices)
    if (device.target == value)
      return &device;
  fail(Status::InvalidValue, "option 'device' takes auto, ", listDevices(),
       ", not '", value, "'");
}

static BlockOrder parseBlockOrder(std::string_view value) {
  if (value == "forward")
    return BlockOrder::Forward;
  if (value == "reversed")
    return BlockOrder::Reversed;
  if (value == "shuffled")
    return BlockOrder::Shuffled;
  fail(Status::InvalidValue,
       "option 'order' takes forward, reversed or shuffled, not '", value, "'");
}

void Options::set(std::string_view name, std::string_view value) {
  if (name == "device")
    device = parseDeviceName(value);
  else if (name == "sm_count")
    smCount = parseOptionNumber(name, value, 0, 65535);
  else if (name == "order")
    order = parseBlockOrder(value);
  else if (name == "seed")
    seed = parseOptionNumber(name, value, 0, UINT64_MAX);
  else if (name == "sample")
    sample = parseOptionNumber(name, value, 0, UINT32_MAX);
  else if (name == "count_only")
    countOnly = parseOptionNumber(name, value, 0, 1);
  else if (name == "host_simd")
    hostSimd = parseOptionNumber(name, value, 0, 1);
  else if (name == "strict")
    strict = parseOptionNumber(name, value, 0, 1);
  else if (name == "max_block_instructions") // The race clock has 32 bits.
    maxBlockInstructions = parseOptionNumber(name, value, 1, 1'000'000'000);
  else
    fail(Status::InvalidValue, "unknown option '", name,
         "'; the options are device, sm_count, order, seed, sample, "
         "count_only, host_simd, strict, max_block_instructions and, for AMD, "
         "dots");
}

} // namespace lowp::sim
