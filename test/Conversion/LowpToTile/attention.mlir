// RUN: lowp-opt %s --split-input-file --verify-diagnostics --lowp-to-tile=target=sm_80 | FileCheck %s

// CHECK-LABEL: lowp_host.entry "dynamic_queries_get_two_tiles"
// CHECK-DAG:     lowp_host.launch @kernels::@dynamic_queries_get_two_tiles_attention_16x64
// CHECK-DAG:     lowp_host.launch @kernels::@dynamic_queries_get_two_tiles_attention_merge
// CHECK-DAG:     lowp_host.launch @kernels::@dynamic_queries_get_two_tiles_attention_128x64
!t = tensor<1x2x?x64xf8E4M3FN>
func.func @dynamic_queries_get_two_tiles(%t: !t) -> tensor<1x2x?x64xf16> {
  // expected-remark @+1 {{sm_80 has no FP8 tensor cores, so this attention widens its FP8 operands}}
  %o = lowp.attention %t, %t, %t : (!t, !t, !t) -> tensor<1x2x?x64xf16>
  return %o : tensor<1x2x?x64xf16>
}

// -----

!q = tensor<1x2x4x32xf16>
!k = tensor<1x2x4x32xbf16>
func.func @two_kinds_of_half(%q: !q, %k: !k) -> !q {
  // expected-remark @+1 {{this attention splits f16 into two bf16}}
  %o = lowp.attention %q, %k, %k : (!q, !k, !k) -> !q
  return %o : !q
}

// -----

!t = tensor<1x2x4x?xf16>
func.func @dynamic_head_size(%t: !t) -> !t {
  // expected-error @+2 {{the last axis of an attention's q, k or v is dynamic, empty or longer than 256}}
  // expected-note @+1 {{give it a static size of at most that}}
  %o = lowp.attention %t, %t, %t : (!t, !t, !t) -> !t
  return %o : !t
}
