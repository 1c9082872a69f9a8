//===- Fp8Cores.h - What a target's FP8 tensor cores lose -------*- C++ -*-===//

#ifndef LOWP_REFERENCE_FP8CORES_H
#define LOWP_REFERENCE_FP8CORES_H

namespace lowp::reference {

struct Fp8Cores {
  /// Ada's and Hopper's, or none.
  Fp8Cores(bool exist = false) : exist(exist), haveShortSums(exist) {}

  /// Those of NVIDIA's architecture `sm`. Any other target passes 0.
  static Fp8Cores ofSm(int sm) {
    Fp8Cores cores(sm >= 89);
    cores.haveShortSums = cores.exist && sm < 100;
    return cores;
  }

  bool exist;
  /// Whether their sums keep 13 fraction bits. Blackwell's keep more than f32.
  bool haveShortSums;
};

} // namespace lowp::reference

#endif // LOWP_REFERENCE_FP8CORES_H
