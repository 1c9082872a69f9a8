//===- Passes.td - From tensors to kernels -----------------*- tablegen -*-===//

#ifndef LOWP_TO_TILE_PASSES
#define LOWP_TO_TILE_PASSES

include "mlir/Pass/PassBase.td"

def LowpToTilePass : Pass<"lowp-to-tile", "::mlir::ModuleOp"> {
  let summary = "Turns each public function into host code and tile kernels";
  let description = [{
    Expects scheduled `lowp_plan.matmul` ops, elementwise `linalg.generic` ops
    and the lowp ops other than einsum. Leaves one `lowp_host.entry` for each
    public function, their kernels in `module @kernels`, and the target's name
    in the module's `lowp.target`.

    A value that is returned is computed in the caller's buffer, and any other in
    the workspace. Sizes that must agree, and are dynamic, are checked on each call.
  }];
  let options = [Option<"target", "target", "std::string", "", "The GPU architecture, such as sm_80">];
  let dependentDialects = ["::mlir::vector::VectorDialect",
                           "::lowp::host::HostDialect", "::lowp::tile::TileDialect",
                           "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
                           "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
                           "::mlir::tensor::TensorDialect"];
}

#endif // LOWP_TO_TILE_PASSES
