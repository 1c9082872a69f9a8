// RUN: lowp-opt %s --split-input-file --verify-diagnostics --lowp-tile-to-nvvm | FileCheck %s

#pairs = #lowp_tile.layout<registers = [[0, 1], [0, 8], [0, 16]], lanes = [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]], warps = [], repeats = [1, 1]>
!offsets = tensor<8x32xi32, #pairs>
!halves = tensor<8x32xf16, #pairs>

// CHECK-LABEL: llvm.func @finds_ldmatrix(
// CHECK-SAME:    nvvm.kernel
// CHECK:         nvvm.ldmatrix {{.+}} num = 4
// CHECK-NOT:     nvvm.ldmatrix
// CHECK:         st.global.v4.b32
func.func @finds_ldmatrix(%out: !llvm.ptr<1>) attributes {lowp_tile.threads = 32} {
  %buffer = lowp_tile.alloc at 0 : !lowp_tile.shared<8x32xf16, #lowp_tile.memory<offsets = [], strides = [32, 1]>>
  %x = lowp_tile.read %buffer [0, 0] : !lowp_tile.shared<8x32xf16, #lowp_tile.memory<offsets = [], strides = [32, 1]>> -> !halves
  %offsets = lowp_tile.iota 0 : !offsets
  lowp_tile.store %x, %out[%offsets] {vector = 8 : i32} : !halves, !offsets
  return
}

// Codes in the two halves of a word decode with one shift for all eight.
// CHECK-LABEL: llvm.func @decodes_a_word_in_place(
// CHECK:         %[[WORD:.+]] = nvvm.ldmatrix
// CHECK:         "lop3.b32 {{.+}} %[[WORD]],
// CHECK:         llvm.fsub
// CHECK:         "lop3.b32 {{.+}} %[[WORD]],
// CHECK:         llvm.intr.fma
// CHECK:         arith.shrui %[[WORD]], %c8
!packed = !lowp_tile.shared<8x32xi4, #lowp_tile.memory<offsets = [[0, 8], [0, 16], [0, 1], [0, 2], [0, 4]], strides = [32, 0]>>
func.func @decodes_a_word_in_place(%out: !llvm.ptr<1>) attributes {lowp_tile.threads = 32} {
  %buffer = lowp_tile.alloc at 0 : !packed
  %codes = lowp_tile.read %buffer [0, 0] : !packed -> tensor<8x32xi4, #pairs>
  %zeros = arith.constant dense<8> : tensor<8x32xi8, #pairs>
  %x = lowp_tile.decode %codes, %zeros : tensor<8x32xi4, #pairs>, tensor<8x32xi8, #pairs> -> !halves
  %offsets = lowp_tile.iota 0 : !offsets
  lowp_tile.store %x, %out[%offsets] {vector = 8 : i32} : !halves, !offsets
  return
}

// -----

#lanes = #lowp_tile.layout<registers = [], lanes = [[1], [2], [4], [8], [16]], warps = [], repeats = [1]>
func.func @too_few_warps() attributes {lowp_tile.threads = 64} {
  // expected-error @below {{spreads a tile over 32 threads, but the kernel has 64}}
  %i = lowp_tile.iota 0 : tensor<32xi32, #lanes>
  return
}

// -----

func.func @not_yet_placed() attributes {lowp_tile.threads = 32} {
  // expected-error @below {{needs --lowp-allocate-shared first}}
  %buffer = lowp_tile.alloc : !lowp_tile.shared<16xi8, #lowp_tile.memory<offsets = [], strides = [1]>>
  return
}
