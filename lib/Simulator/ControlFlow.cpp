//===- ControlFlow.cpp - Decides where diverged lanes reconverge ----------===//
//
// Basic blocks are ranked so that each comes after all that can reach it, and a
// loop's blocks come before its exits. A warp always runs its lowest-ranked
// lanes, so those at a join wait until no other lane can still arrive, wherever
// the compiler placed the blocks. Lanes that take a back edge rank after the
// whole loop, so they wait for the rest of the iteration.
//
//===----------------------------------------------------------------------===//

#include "Fault.h"
#include "Kernel.h"

#include <algorithm>

namespace lowp::sim {
namespace {

struct BasicBlock {
  uint32_t begin = 0, end = 0;
  std::vector<uint32_t> successors, predecessors;
  uint32_t rank = 0;
  uint32_t backEdgeRank = 0;
  /// Blocks being ranked together share a region.
  uint32_t region = 0;
  uint32_t visit = 0;
};

class Ranker {
public:
  explicit Ranker(std::vector<BasicBlock> &blocks) : blocks(blocks) {}

  /// Ranks the blocks of `entry`'s region that it reaches, itself first.
  void rankRegion(uint32_t entry, unsigned depth) {
    if (depth > 1000)
      fail(Status::InvalidPtx, "loops nest more than 1000 deep");
    uint32_t region = blocks[entry].region;
    std::vector<uint32_t> order = postOrder(entry);
    blocks[entry].region = ++regions;
    blocks[entry].rank = ++ranks;
    // Kosaraju's algorithm, which gives components in topological order.
    std::reverse(order.begin(), order.end());
    uint32_t visit = visits;
    for (uint32_t head : order) {
      if (blocks[head].region != region)
        continue;
      claimComponent(head, visit);
      rankRegion(head, depth + 1);
    }
    blocks[entry].backEdgeRank = ++ranks;
  }

private:
  std::vector<uint32_t> postOrder(uint32_t entry) {
    std::vector<uint32_t> order;
    std::vector<std::pair<uint32_t, size_t>> stack{{entry, 0}};
    blocks[entry].visit = ++visits;
    while (!stack.empty()) {
      auto &[index, edge] = stack.back();
      if (edge == blocks[index].successors.size()) {
        order.push_back(index);
        stack.pop_back();
        continue;
      }
      uint32_t next = blocks[index].successors[edge++];
      if (blocks[next].region == blocks[entry].region &&
          blocks[next].visit != visits) {
        blocks[next].visit = visits;
        stack.emplace_back(next, 0);
      }
    }
    return order;
  }

  /// Moves the blocks on cycles through `head` to a region of their own.
  void claimComponent(uint32_t head, uint32_t visit) {
    uint32_t outer = blocks[head].region;
    blocks[head].region = ++regions;
    std::vector<uint32_t> work{head};
    while (!work.empty()) {
      uint32_t index = work.back();
      work.pop_back();
      for (uint32_t before : blocks[index].predecessors) {
        if (blocks[before].region == outer && blocks[before].visit == visit) {
          blocks[before].region = regions;
          work.push_back(before);
        }
      }
    }
  }

  std::vector<BasicBlock> &blocks;
  uint32_t regions = 0, ranks = 0, visits = 0;
};

} // namespace

void rankControlFlow(std::vector<Inst> &code) {
  code.front().startsBlock = true;
  for (size_t i = 0; i + 1 < code.size(); ++i) {
    if (code[i].flow == Flow::Branch)
      code[code[i].immediate].startsBlock = true;
    if (code[i].flow == Flow::Branch || code[i].flow == Flow::Exit)
      code[i + 1].startsBlock = true;
  }

  std::vector<BasicBlock> blocks;
  std::vector<uint32_t> blockOf(code.size());
  for (uint32_t i = 0; i < code.size(); ++i) {
    if (code[i].startsBlock)
      blocks.emplace_back().begin = i;
    blocks.back().end = i + 1;
    blockOf[i] = blocks.size() - 1;
  }
  for (uint32_t index = 0; index < blocks.size(); ++index) {
    auto link = [&](uint32_t to) {
      blocks[index].successors.push_back(to);
      blocks[to].predecessors.push_back(index);
    };
    const Inst &last = code[blocks[index].end - 1];
    if (last.flow == Flow::Branch)
      link(blockOf[last.immediate]);
    if (last.guard || (last.flow != Flow::Branch && last.flow != Flow::Exit))
      link(index + 1);
  }

  Ranker(blocks).rankRegion(0, 0);
  for (uint32_t i = 0; i < code.size(); ++i) {
    code[i].rank = blocks[blockOf[i]].rank;
    if (code[i].flow != Flow::Branch)
      continue;
    const BasicBlock &target = blocks[blockOf[code[i].immediate]];
    code[i].takenRank =
        target.rank <= code[i].rank ? target.backEdgeRank : target.rank;
  }
}

} // namespace lowp::sim
