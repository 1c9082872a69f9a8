// RUN: lowp-opt %s --split-input-file --lowp-to-tile=target=sm_80 --verify-diagnostics
// RUN: echo | not lowp-opt --lowp-to-tile=target=sm_70 2>&1 | FileCheck %s

// CHECK: error: target 'sm_70' lacks the instructions {{.*}}; choose one of sm_80, sm_86

// expected-error @+2 {{f32 is not a qtensor or a plain tensor of known rank}}
// expected-note @+1 {{tensor<f32> for a scalar, or run it with --target ref}}
func.func @scalar_argument(%x: f32) {
  return
}

// -----

// expected-error @+2 {{no kernel reads complex<f32>}}
// expected-note @+1 {{use f16, bf16, f32}}
func.func @element_type(%x: tensor<2xcomplex<f32>>) {
  return
}

// -----

// expected-error @+2 {{an axis of 2^31 elements or more}}
// expected-note @+1 {{reshape it}}
func.func @long_axis(%x: tensor<2147483648xi8>) {
  return
}

// -----

// expected-error @+2 {{the function has branches}}
// expected-note @+1 {{write it as one block}}
func.func @branches() {
  cf.br ^next
^next:
  return
}

// -----

func.func @unknown_op(%x: tensor<1xf32>, %into: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+2 {{'tensor.insert_slice' has no kernel}}
  // expected-note @+1 {{compute it outside this function}}
  %y = tensor.insert_slice %x into %into[0] [1] [1] : tensor<1xf32> into tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func @skipped_pass(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+2 {{'arith.negf' has no kernel}}
  // expected-note @+1 {{run --lowp-fuse first}}
  %y = arith.negf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @reduction(%x: tensor<4xf32>, %init: tensor<f32>) -> tensor<f32> {
  // expected-error @+2 {{this reduction has no kernel: it does not yield the sum, maximum or minimum}}
  // expected-note @+1 {{ends in an arith addition, maximum or minimum}}
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>], iterator_types = ["reduction"]}
      ins(%x : tensor<4xf32>) outs(%init : tensor<f32>) {
  ^bb0(%a: f32, %sum: f32):
    %next = arith.mulf %a, %sum : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  return %y : tensor<f32>
}

// -----

func.func @strided_map(%x: tensor<4xf32>, %init: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+2 {{operand 0 of this linalg op is indexed by (d0) -> (d0 * 2)}}
  // expected-note @+1 {{use only broadcasts and transposes}}
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i * 2)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%init : tensor<2xf32>) {
  ^bb0(%a: f32, %unused: f32):
    linalg.yield %a : f32
  } -> tensor<2xf32>
  return %y : tensor<2xf32>
}

// -----

func.func @poison(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%x : tensor<4xf32>) {
  ^bb0(%unused: f32):
    // expected-error @+2 {{an elementwise region holds 'ub.poison'}}
    // expected-note @+1 {{use only scalar arith and math ops}}
    %a = ub.poison : f32
    linalg.yield %a : f32
  } -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// expected-error @+1 {{the module has no public function to compile}}
module {
  func.func private @hidden() {
    return
  }
}

// -----

func.func @narrow_math(%x: tensor<4xf8E4M3FN>) -> tensor<4xf8E4M3FN> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]} outs(%x : tensor<4xf8E4M3FN>) {
  ^bb0(%a: f8E4M3FN):
    // expected-error @+2 {{this 'math.exp' has no form for floats of 8 bits or fewer}}
    // expected-note @+1 {{compute in f32, between arith.extf and an arith.truncf}}
    %e = math.exp %a : f8E4M3FN
    linalg.yield %e : f8E4M3FN
  } -> tensor<4xf8E4M3FN>
  return %y : tensor<4xf8E4M3FN>
}

// -----

func.func @directed_rounding(%x: tensor<4xf32>, %init: tensor<4xf4E2M1FN>) -> tensor<4xf4E2M1FN> {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<4xf32>) outs(%init : tensor<4xf4E2M1FN>) {
  ^bb0(%a: f32, %unused: f4E2M1FN):
    // expected-error @+2 {{this 'arith.truncf' has no form}}
    // expected-note @+1 {{that rounds to nearest even}}
    %n = arith.truncf %a toward_zero : f32 to f4E2M1FN
    linalg.yield %n : f4E2M1FN
  } -> tensor<4xf4E2M1FN>
  return %y : tensor<4xf4E2M1FN>
}

// -----

!q = !lowp.qtensor<4x32xi8, block = [1, 32], scale = f32>
func.func @group_of_one_quantize(%x: tensor<4x32xf32>) -> !q {
  // expected-error @+1 {{cannot have 'lowp_plan.group': the op that gives its input lacks it}}
  %q = lowp.quantize %x rule(absmax) {lowp_plan.group = 0} : tensor<4x32xf32> -> !q
  return %q : !q
}

// -----

!q = !lowp.qtensor<4x32xi8, block = [1, 32], scale = f32>
func.func @fused_to_nothing(%x: tensor<4x32xf32>) -> !q {
  // expected-error @+1 {{has 'lowp_plan.fused', but no matmul computes it}}
  %q = lowp.quantize %x rule(absmax) {lowp_plan.fused} : tensor<4x32xf32> -> !q
  return %q : !q
}
