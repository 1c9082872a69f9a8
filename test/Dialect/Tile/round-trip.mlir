// RUN: lowp-opt %S/Inputs/chained.mlir -o %t.once
// RUN: lowp-opt %t.once | diff - %t.once

// Every stage of the pipeline prints IR that the next stage can parse.
// RUN: lowp-opt %s --lowp-einsum-to-matmul | lowp-opt --lowp-fuse \
// RUN:   | lowp-opt --lowp-schedule=target=sm_80 | lowp-opt --lowp-to-tile=target=sm_80 \
// RUN:   | lowp-opt --lowp-lower-kernels -o %t.lowered
// RUN: FileCheck %s < %t.lowered
// RUN: lowp-run %t.lowered --target sm_80 --device sim --output %t.staged.npy
// RUN: lowp-opt %s --lowp-pipeline=target=sm_80 -o %t.whole
// RUN: lowp-run %t.whole --target sm_80 --device sim --output %t.whole.npy
// RUN: cmp %t.staged.npy %t.whole.npy

// CHECK:     llvm.func @main_matmul
// CHECK-NOT: = lowp_tile.
!w = !lowp.qtensor<96x512xi4, block = [1, 32], scale = bf16, offset = bf16>
func.func @main(%x: tensor<3x512xbf16>, %w: !w {lowp.weight}) -> tensor<3x96xbf16> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<3x512xbf16>, !w) -> tensor<3x96xbf16>
  return %y : tensor<3x96xbf16>
}
