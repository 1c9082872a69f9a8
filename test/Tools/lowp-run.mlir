// DEFINE: %{lowered} = %S/../Runtime/Inputs/lowered.mlir
// DEFINE: %{sim} = --target sm_80 --device sim

// RUN: lowp-run %s %{sim} --check --print-schedule --size 3 | FileCheck %s
// CHECK:      device: simulator, as sm_80
// CHECK:      prepare: {{.+}}, {{[0-9]+}} blocks of {{[0-9]+}} threads
// CHECK:      launch: {{.+}}, {{[0-9]+}} blocks of {{[0-9]+}} threads
// CHECK-NEXT: schedule:
// CHECK-NEXT: check: result 0

// It also reads bytecode, and the pipeline's printed output.
// RUN: lowp-run %s %{sim} --output %t.source.npy
// RUN: lowp-opt %s --emit-bytecode | lowp-run - %{sim} --output %t.bytecode.npy
// RUN: cmp %t.source.npy %t.bytecode.npy
// RUN: lowp-opt %s --lowp-pipeline=target=sm_80 | lowp-run - %{sim} | FileCheck %s --check-prefix=PRINTED
// PRINTED: result 0: tensor<16x128xf16> =

// RUN: lowp-run %s --target ref | FileCheck %s --check-prefix=REF
// REF: device: the reference interpreter
// REF: result 0: tensor<16x128xf16> = {{.+}} ...

// RUN: lowp-run %{lowered} --target sm_80 --entry scale --size 2,5,5 --sm-count 3 | FileCheck %s --check-prefix=AUTO
// AUTO: device: simulator, as sm_80 (--sm-count needs the simulator)
// AUTO: result 0: tensor<2x5xf32>

// RUN: lowp-run %{lowered} %{sim} --entry 'probe "$(a)" {0}' --sm-count 3 --size 5 2>&1 | FileCheck %s --check-prefix=NOTE
// NOTE: note: strides 6 1
// NOTE: result 0: tensor<3xui8> = 7 7 7

// The second einsum is judged on what the first really gave it. The first is
// never sampled, since the second reads all of its result.
// RUN: lowp-run %s %{sim} --entry chain --check --size 512 --sample-blocks 1 | FileCheck %s --check-prefix=CHAIN --implicit-check-not=sample
// CHAIN: sample: 3 of {{[0-9]+}} blocks
// CHAIN: sample: {{[0-9]+}} of 2097152 elements of result 0 are checked
// CHAIN: check: the value at {{.*}}lowp-run.mlir
// CHAIN: check: result 0

// RUN: not lowp-run %s --target sm_81 2>&1 | FileCheck %s --check-prefix=TARGET
// TARGET: error: unknown target 'sm_81'; choose one of ref, sm_80
// RUN: not lowp-run %s --target sm_80 --device tpu 2>&1 | FileCheck %s --check-prefix=DEVICE
// DEVICE: error: unknown device 'tpu'
// RUN: not lowp-run %s --target sm_80 --device gpu --stats %t.json 2>&1 | FileCheck %s --check-prefix=STATS
// STATS: error: cannot use a GPU: --stats needs the simulator
// RUN: not lowp-run %s --target sm_80 --frobnicate 2>&1 | FileCheck %s --check-prefix=FLAG
// FLAG: error: {{.*}}--frobnicate
// RUN: not lowp-run %s %{sim} --count-only --check 2>&1 | FileCheck %s --check-prefix=COUNT
// COUNT: error: --count-only computes no values
// RUN: not lowp-run %s %{sim} --sample-blocks 1 --output %t.npy 2>&1 | FileCheck %s --check-prefix=SAMPLE
// SAMPLE: error: --sample-blocks computes only part of each result
// RUN: not lowp-run %s %{sim} --output %t.npy --output %t2.npy 2>&1 | FileCheck %s --check-prefix=OUTPUTS
// OUTPUTS: error: --output gives 2 files, but the function needs 1: result 0
// RUN: not lowp-run %s %{sim} --size 1,2 2>&1 | FileCheck %s --check-prefix=SIZES
// SIZES: error: --size has 2 values, but the arguments have 1 dynamic sizes
// RUN: not lowp-run %{lowered} %{sim} 2>&1 | FileCheck %s --check-prefix=ENTRY
// ENTRY: error: the module has no function @main; pass --entry with one of scale, probe
// RUN: not lowp-run %{lowered} %{sim} --entry scale --size 2,5,6 2>&1 | FileCheck %s --check-prefix=REQUIRE
// REQUIRE: error: x has 5 columns, but w has 6
// RUN: not lowp-run %{lowered} %{sim} --entry scale --check 2>&1 | FileCheck %s --check-prefix=LOWERED
// LOWERED: error: the module is already lowered, so the reference cannot run it

// A huge input, and then a huge result of small inputs.
// RUN: not lowp-run %s %{sim} --size 2000000000 2>&1 | FileCheck %s --check-prefix=LARGE
// RUN: not lowp-run %s %{sim} --entry outer --size 1000000 2>&1 | FileCheck %s --check-prefix=LARGE
// RUN: not lowp-run %s --target ref --entry outer --size 1000000 2>&1 | FileCheck %s --check-prefix=LARGE
// LARGE: error: {{.*}}memory

!w = !lowp.qtensor<128x128xui4, block = [1, 64], scale = f16, zero = ui4>
!wide = !lowp.qtensor<4096x128xi4, block = [1, 128], scale = f16>
!thin = !lowp.qtensor<?x1xi8, block = [1, *], scale = f16>

func.func @main(%x: tensor<?x128xf16>, %w: !w {lowp.weight}) -> tensor<?x128xf16> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x128xf16>, !w) -> tensor<?x128xf16>
  return %y : tensor<?x128xf16>
}

func.func @chain(%x: tensor<?x128xf16>, %a: !w {lowp.weight}, %b: !wide {lowp.weight})
    -> tensor<?x4096xf16> {
  %h = lowp.einsum "mk,nk->mn" %x, %a : (tensor<?x128xf16>, !w) -> tensor<?x128xf16>
  %y = lowp.einsum "mk,nk->mn" %h, %b : (tensor<?x128xf16>, !wide) -> tensor<?x4096xf16>
  return %y : tensor<?x4096xf16>
}

func.func @outer(%x: tensor<?x1xf16>, %w: !thin) -> tensor<?x?xf32> {
  %y = lowp.einsum "mk,nk->mn" %x, %w : (tensor<?x1xf16>, !thin) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}
