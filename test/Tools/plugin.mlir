// The stock mlir-opt reads lowp's IR and runs its passes, as lowp-opt does.

// It has no runtime for them.
// UNSUPPORTED: sanitizers

// RUN: not mlir-opt %s 2>&1 | FileCheck %s --check-prefix=WITHOUT
// WITHOUT: error: {{.*}}lowp

// RUN: mlir-opt %s --load-dialect-plugin=%plugin --canonicalize | FileCheck %s
// CHECK: lowp.einsum "mk,nk->mn"

// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(lowp-pipeline{target=sm_80})' -o %t.stock
// RUN: lowp-opt %s --lowp-pipeline=target=sm_80 -o %t.own
// RUN: diff %t.stock %t.own
// RUN: FileCheck %s --check-prefix=LOWERED < %t.stock
// LOWERED: mma

// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(lowp-raise,lowp-to-linalg)' -o %t.stock
// RUN: lowp-opt %s --lowp-raise --lowp-to-linalg -o %t.own
// RUN: diff %t.stock %t.own
// RUN: mlir-opt %t.stock | FileCheck %s --check-prefix=LINALG --implicit-check-not=lowp
// LINALG: linalg.generic

// The plugin has a second name.
// RUN: mlir-opt %s --load-dialect-plugin=%lib/LowpPlugin.so | FileCheck %s

!w = !lowp.qtensor<128x256xui4, block = [1, 128], scale = f16, zero = ui4>
func.func @main(%x: tensor<1x256xf16>, %w: !w {lowp.weight}) -> tensor<1x128xf16> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<1x256xf16>, !w) -> tensor<1x128xf16>
  return %y : tensor<1x128xf16>
}
