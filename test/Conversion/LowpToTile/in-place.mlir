// RUN: lowp-opt %s --split-input-file --verify-diagnostics --lowp-pipeline=target=sm_80 -o /dev/null

!x = tensor<3x2x8xf16>
!c = tensor<4x16x2x8xf16>
func.func @another_cache(%c: !c {lowp.inplace = 0},
    // expected-error @+1 {{argument 0 has 'lowp.inplace', but its result comes from this other value}}
    %other: !c, %x: !x, %s: tensor<3xi32>) -> !c {
  %new = lowp.append %x to %other slots(%s : tensor<3xi32>) : !x -> !c
  return %new : !c
}

// -----

!x = tensor<3x2x8xf16>
!c = tensor<4x16x2x8xf16>
func.func @old_value(%c: !c {lowp.inplace = 0}, %x: !x, %s: tensor<3xi32>) -> (!c, !c) {
  // expected-note @+1 {{the update is here}}
  %new = lowp.append %x to %c slots(%s : tensor<3xi32>) : !x -> !c
  // expected-error @+1 {{this op needs its old value, which would take a copy}}
  %o = lowp.attention %new, %c, %new : (!c, !c, !c) -> !c
  return %new, %o : !c, !c
}

// -----

!x = tensor<3x2x8xf16>
!c = tensor<4x16x2x8xf16>
!page = tensor<1x16x2x8xf16>
func.func @old_view(%c: !c {lowp.inplace = 0}, %x: !x, %s: tensor<3xi32>) -> (!c, !page) {
  %page = tensor.extract_slice %c[1, 0, 0, 0] [1, 16, 2, 8] [1, 1, 1, 1] : !c to !page
  // expected-note @+1 {{the update is here}}
  %new = lowp.append %x to %c slots(%s : tensor<3xi32>) : !x -> !c
  // expected-error @+1 {{this op needs its old value}}
  return %new, %page : !c, !page
}
