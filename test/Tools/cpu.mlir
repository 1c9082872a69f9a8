// RUN: lowp-run %s --target cpu --check --print-schedule | FileCheck %s
// CHECK: device: CPU, {{.*}}, as cpu_
// CHECK: prepare: main_pack
// CHECK: launch: main_activations
// CHECK: launch: main_matmul_96x64x128
// CHECK: check: result 0: 1024 elements within the bound

// The lowered module prints and parses back.
// RUN: lowp-opt %s --lowp-pipeline=target=cpu -o %t.mlir
// RUN: FileCheck %s --check-prefix=LOWERED < %t.mlir
// RUN: lowp-run %t.mlir --target cpu
// LOWERED: lowp.target = "cpu_
// LOWERED: llvm.intr.fmuladd

// RUN: lowp-run %s --target cpu_avx512 --device sim --check | FileCheck %s --check-prefix=EMULATED
// EMULATED: emulating cpu_avx512

// RUN: sed 's/%%w :/%%w {lowp.schedule = #lowp_plan.schedule<tile = [8, 128, 64], warps = [1, 1, 1], stages = 2>} :/' %s > %t.pinned.mlir
// RUN: lowp-run %t.pinned.mlir --target cpu --check --print-schedule | FileCheck %s --check-prefix=PINNED
// PINNED: main_matmul_8x128x128
// RUN: sed 's/warps = .1, 1/warps = [1, 2/' %t.pinned.mlir | lowp-run - --target cpu --check 2>&1 | FileCheck %s --check-prefix=FOREIGN
// FOREIGN: remark: this einsum's lowp.schedule is ignored
// RUN: sed 's/8, 128, 64/8, 96, 64/' %t.pinned.mlir | lowp-run - --target cpu --check 2>&1 | FileCheck %s --check-prefix=FOREIGN

// RUN: not lowp-compile %s --target cpu --emit ptx 2>&1 | FileCheck %s --check-prefix=EMIT
// EMIT: error: cannot emit 'ptx'; pass --emit with one of asm, llvm, so
// RUN: not lowp-compile %s --target cpu_sse 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: error: unknown target 'cpu_sse'; choose one of {{.*}} cpu_avx2,
// RUN: not lowp-compile %s --target cpu_avx2,cpu_aarch64 --emit so -o %t.so 2>&1 | FileCheck %s --check-prefix=MIXED
// MIXED: error: a library is for one architecture
// RUN: not lowp-run %s --target cpu --stats - 2>&1 | FileCheck %s --check-prefix=STATS
// STATS: error: --stats is for the GPU simulator
// RUN: not lowp-run %s --target cpu --device gpu 2>&1 | FileCheck %s --check-prefix=GPU
// GPU: error: --target cpu cannot run on a GPU

!w = !lowp.qtensor<64x256xui4, block = [1, 128], scale = f16, zero = ui4>
func.func @main(%x: tensor<?x256xf32>, %w: !w {lowp.weight}) -> tensor<?x64xf16> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x256xf32>, !w) -> tensor<?x64xf16>
  return %y : tensor<?x64xf16>
}
