//===- Cpus.h - The table of CPU targets ------------------------*- C++ -*-===//
//
// The runtime reads this too, so it uses nothing of LLVM.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_TARGET_CPUS_H
#define LOWP_TARGET_CPUS_H

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

namespace lowp {

/// The intrinsics, each on one register, that a row has besides plain vector
/// arithmetic. Those that it lacks are empty.
struct CpuInstructions {
  /// Looks each byte up in a table of 16.
  std::string_view lookUp;
  /// Adds pairs of products of unsigned and signed bytes in 16 bits, and pairs
  /// of products of 16 bits in 32.
  std::string_view bytePairs, halfPairs;
  /// Adds four products of unsigned and signed bytes to each i32.
  std::string_view bytes;
  /// Adds two products of bf16 to each f32, and takes subnormals as 0.
  std::string_view halves;
  /// Looks the low 5 bits of each 16 up in a table of 32.
  std::string_view lookUpHalves;
};

struct CpuInfo {
  std::string_view name;
  /// As a triple names it. Empty for whichever the compiler runs on.
  std::string_view architecture;
  /// As LLVM takes them.
  std::string_view features;
  /// The f32 elements of one register, and the number of those.
  int64_t lanes, registers;
  /// Whether one instruction converts between f16 and f32.
  bool convertsHalves;
  CpuInstructions instructions;
};

/// Of the rows that a processor can run, the last is the fastest.
inline std::span<const CpuInfo> knownCpus() {
#define LOWP_AVX2 "+avx2,+fma,+f16c,+bmi,+bmi2"
#define LOWP_AVX512 LOWP_AVX2 ",+avx512f,+avx512bw,+avx512dq,+avx512vl"
  static constexpr CpuInfo kCpus[] = {
      {"cpu_generic", "", "", 4, 16, false, {}},
      {"cpu_aarch64", "aarch64", "", 4, 32, true, {}},
      {"cpu_avx2",
       "x86_64",
       LOWP_AVX2,
       8,
       16,
       true,
       {.lookUp = "llvm.x86.avx2.pshuf.b",
        .bytePairs = "llvm.x86.avx2.pmadd.ub.sw",
        .halfPairs = "llvm.x86.avx2.pmadd.wd"}},
      {"cpu_avx2_vnni",
       "x86_64",
       LOWP_AVX2 ",+avxvnni",
       8,
       16,
       true,
       {.lookUp = "llvm.x86.avx2.pshuf.b",
        .bytes = "llvm.x86.avx512.vpdpbusd.256"}},
      {"cpu_avx512",
       "x86_64",
       LOWP_AVX512,
       16,
       32,
       true,
       {.lookUp = "llvm.x86.avx512.pshuf.b.512",
        .bytePairs = "llvm.x86.avx512.pmaddubs.w.512",
        .halfPairs = "llvm.x86.avx512.pmaddw.d.512"}},
      {"cpu_avx512_vnni",
       "x86_64",
       LOWP_AVX512 ",+avx512vnni",
       16,
       32,
       true,
       {.lookUp = "llvm.x86.avx512.pshuf.b.512",
        .bytes = "llvm.x86.avx512.vpdpbusd.512"}},
      {"cpu_avx512_bf16",
       "x86_64",
       LOWP_AVX512 ",+avx512vnni,+avx512bf16",
       16,
       32,
       true,
       {.lookUp = "llvm.x86.avx512.pshuf.b.512",
        .bytes = "llvm.x86.avx512.vpdpbusd.512",
        .halves = "llvm.x86.avx512bf16.dpbf16ps.512",
        .lookUpHalves = "llvm.x86.avx512.permvar.hi.512"}},
  };
#undef LOWP_AVX512
#undef LOWP_AVX2
  return kCpus;
}

/// The architecture or the feature of `cpu` that this processor lacks, or "".
inline std::string_view findLacking(const CpuInfo &cpu) {
#ifdef __x86_64__
#define LOWP_FEATURE(name)                                                     \
  if (cpu.features.find("+" name) != std::string_view::npos &&                 \
      !__builtin_cpu_supports(name))                                           \
  return name
  __builtin_cpu_init();
  LOWP_FEATURE("avx2");
  LOWP_FEATURE("fma");
  LOWP_FEATURE("f16c");
  LOWP_FEATURE("bmi");
  LOWP_FEATURE("bmi2");
  LOWP_FEATURE("avxvnni");
  LOWP_FEATURE("avx512f");
  LOWP_FEATURE("avx512bw");
  LOWP_FEATURE("avx512dq");
  LOWP_FEATURE("avx512vl");
  LOWP_FEATURE("avx512vnni");
  LOWP_FEATURE("avx512bf16");
#undef LOWP_FEATURE
  constexpr std::string_view kOwn = "x86_64";
#elif defined(__aarch64__)
  constexpr std::string_view kOwn = "aarch64";
#else
  constexpr std::string_view kOwn;
#endif
  return cpu.architecture == kOwn ? "" : cpu.architecture;
}

/// The fastest row that this processor can run.
inline const CpuInfo &hostCpu() {
  const std::span<const CpuInfo> all = knownCpus();
  return *std::find_if(all.rbegin(), all.rend(), [](const CpuInfo &cpu) {
    return findLacking(cpu).empty();
  });
}

/// "cpu" is `hostCpu()`. Returns null if `name` is no CPU target.
inline const CpuInfo *lookupCpu(std::string_view name) {
  for (const CpuInfo &cpu : knownCpus())
    if (cpu.name == name)
      return &cpu;
  return name == "cpu" ? &hostCpu() : nullptr;
}

} // namespace lowp

#endif // LOWP_TARGET_CPUS_H
