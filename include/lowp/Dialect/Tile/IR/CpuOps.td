//===- CpuOps.td - Ops that only a CPU has -----------------*- tablegen -*-===//

def Tile_ScratchOp : Tile_Op<"scratch"> {
  let summary = "Reserves memory for this block, aligned to 64 bytes";
  let description = [{ It holds garbage. Loads and stores take it as global. }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative]>:$bytes);
  let results = (outs Res<Tile_Pointer, "", [MemAlloc]>:$result);
  let assemblyFormat = "$bytes attr-dict";
}

def Tile_Floats : TileOf<F32.predicate, "tile of f32">;

def Tile_ProductOp : Tile_Op<"product", [Pure]> {
  let summary = "The sum over k of `a[m, k] * b[n, k]`, in any layouts";
  let description = [{
    Vectors run along n if `b` is a `transpose`, and so is stored that way. Few
    rows compute `b` as they use it.
  }];
  let arguments = (ins Tile_Floats:$a, Tile_Floats:$b);
  let results = (outs Tile_Floats:$result);
  let assemblyFormat = "$a `,` $b attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}
