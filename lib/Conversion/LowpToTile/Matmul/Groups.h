//===- Groups.h - Which rows meet which weights -----------------*- C++ -*-===//
//
// Only the device knows the groups, so one block first cuts each group's rows
// into tiles and lists those in the workspace. Rows that belong to no group get
// tiles too, which have no steps and so give zeros.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_CONVERSION_LOWPTOTILE_MATMUL_GROUPS_H
#define LOWP_CONVERSION_LOWPTOTILE_MATMUL_GROUPS_H

#include "Operand.h"

namespace lowp::matmul {

class Groups {
public:
  /// Launches the kernel that lists the tiles, unless an earlier matmul with
  /// the same ids has. `rows` is the result's M, and `count` that of the
  /// groups.
  Groups(plan::MatmulOp op, FunctionLowering &lowering, Expr rows, Expr count,
         Expr xRows);

  /// The M by which the host picks a schedule.
  Expr typicalM() const;
  /// A host bound on the tiles along m, if they have this height.
  Expr mostTiles(Expr height) const;

  /// Inside a kernel: how many there are, and all of a place but its n.
  Expr countTiles() const;
  TilePlace placeOf(Expr tile) const;
  /// The row of x for one place along the tiles' m.
  Expr rowOfX(Expr place) const {
    return order ? b.loadScalar(order, place) / idsPerRow : place;
  }

private:
  /// A matmul's list: the count of its tiles, and then three words for each.
  struct List {
    Expr words, height;
  };
  /// Some groups' rows, as tiles. A run of no group has a negative `group`.
  struct Runs {
    Expr group, first, end;
  };

  Expr heightFor(plan::MatmulOp user) const;
  void route(llvm::ArrayRef<List> lists);
  void forEachId(llvm::function_ref<void(Expr, Expr, Expr)> use) const;
  Runs findRuns(Expr run, Expr &rowsBefore) const;
  void listTiles(const List &list, const Runs &runs, Expr &tilesBefore) const;

  plan::MatmulOp op;
  FunctionLowering &lowering;
  Builder &b;
  plan::Grouping grouping;
  Expr rows, count;
  Expr list;
  /// By id: the result's rows in the order of their groups, how many of them
  /// share a row of x, and a counter for each group.
  Expr order, idsPerRow, counters;
};

} // namespace lowp::matmul

#endif // LOWP_CONVERSION_LOWPTOTILE_MATMUL_GROUPS_H
