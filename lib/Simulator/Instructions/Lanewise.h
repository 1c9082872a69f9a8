//===- Lanewise.h - Instructions whose lanes are independent --------------===//
//
// Such an instruction is a lambda on one lane's values, for example
// `[](uint32_t a, uint32_t b) { return a + b; }`. Its signature gives the types
// of the operands, and it may take the instruction's Flags first. It is
// compiled into a loop over the warp twice: for any host, and for those with
// AVX2.
//
//===----------------------------------------------------------------------===//

#ifndef LOWP_LIB_SIMULATOR_INSTRUCTIONS_LANEWISE_H
#define LOWP_LIB_SIMULATOR_INSTRUCTIONS_LANEWISE_H

#include "../Decoder.h"
#include "../Machine.h"

#include <cstring>
#include <type_traits>

namespace lowp::sim {

#if defined(__x86_64__)
inline bool hostHasSimd() { return __builtin_cpu_supports("x86-64-v3"); }

template <Exec Body>
[[gnu::target("avx2,fma,f16c,bmi,bmi2,lzcnt,popcnt"), gnu::flatten]] void
runWithSimd(Warp &warp, const Inst &inst, Mask lanes) {
  Body(warp, inst, lanes);
}

/// The fastest build of `Body`, which gives the same bits as any other.
template <Exec Body>
Exec forHost(const Decoder &d) {
  return d.hostSimd ? runWithSimd<Body> : Body;
}
#else
inline bool hostHasSimd() { return false; }

template <Exec Body>
Exec forHost(const Decoder &) {
  return Body;
}
#endif

/// Marks what an Exec calls, so that each of its builds gets its own copy.
#define LOWP_SIM_INLINE [[gnu::always_inline]] inline

enum class Pred : uint32_t { False = 0, True = UINT32_MAX };
LOWP_SIM_INLINE Pred toPred(bool value) {
  return value ? Pred::True : Pred::False;
}

/// What a register that holds a T has in each lane.
template <typename T>
using Storage = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
LOWP_SIM_INLINE T fromStorage(Storage<T> bits) {
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<T>(bits);
  else
    return T(bits);
}

template <typename T>
LOWP_SIM_INLINE Storage<T> toStorage(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<Storage<T>>(value);
  else
    return Storage<T>(value);
}

template <typename T>
constexpr Type typeOf() {
  if (std::is_same_v<T, Pred>)
    return kPred;
  return {std::is_floating_point_v<T> ? Type::Float : Type::Bits,
          8 * sizeof(T)};
}

template <typename T>
[[gnu::noinline]] void storeSomeLanes(T *to, const T *from, Mask lanes) {
  forEachLane(lanes, [&](unsigned lane) { to[lane] = from[lane]; });
}

template <typename T>
LOWP_SIM_INLINE void storeResult(Warp &warp, Reg reg, const T (&result)[kLanes],
                                 Mask lanes) {
  if (lanes == kAllLanes)
    std::memcpy(warp.values<T>(reg), result, sizeof(result));
  else
    storeSomeLanes(warp.values<T>(reg), result, lanes);
}

template <typename F, bool TakesFlags, typename Result, typename... Sources>
struct LanewiseBody {
  /// Inactive lanes are computed too, so `F` must accept any value.
  template <size_t... I>
  LOWP_SIM_INLINE static void loop(Warp &warp, const Inst &inst, Mask lanes,
                                   std::index_sequence<I...>) {
    const void *rows[] = {warp.values(inst.operands[I + 1])...};
    [[maybe_unused]] Flags flags = inst.flags;
    Storage<Result> result[kLanes];
#pragma clang loop unroll(disable)
    for (unsigned lane = 0; lane < kLanes; ++lane) {
#define LOWP_SIM_SOURCES                                                       \
  fromStorage<Sources>(static_cast<const Storage<Sources> *>(rows[I])[lane])...
      if constexpr (TakesFlags) [[clang::always_inline]]
        result[lane] = toStorage(F{}(flags, LOWP_SIM_SOURCES));
      else [[clang::always_inline]]
        result[lane] = toStorage(F{}(LOWP_SIM_SOURCES));
#undef LOWP_SIM_SOURCES
    }
    storeResult(warp, inst.operands[0], result, lanes);
  }
  LOWP_SIM_INLINE static void run(Warp &warp, const Inst &inst, Mask lanes) {
    loop(warp, inst, lanes, std::index_sequence_for<Sources...>{});
  }
  static void takeOperands(Decoder &d) {
    d.takeDestinations(1, typeOf<Result>());
    (d.takeSources(1, typeOf<Sources>()), ...);
  }
};

template <typename F, typename Call = decltype(&F::operator())>
struct Lanewise;
template <typename F, typename Result, typename... Sources>
struct Lanewise<F, Result (F::*)(Sources...) const>
    : LanewiseBody<F, false, Result, Sources...> {};
template <typename F, typename Result, typename... Sources>
struct Lanewise<F, Result (F::*)(Flags, Sources...) const>
    : LanewiseBody<F, true, Result, Sources...> {};

/// Runs `inst.wrapped` with the host rounding as `inst.flags.rounding` says.
void runWithRounding(Warp &warp, const Inst &inst, Mask lanes);

/// Emits the lambda on the given registers, destination first.
template <typename F>
void emitLanewise(Decoder &d, std::initializer_list<Reg> operands, F) {
  d.inst.operands = operands;
  d.emit(forHost<Lanewise<F>::run>(d));
}

/// Emits the lambda on the statement's next operands.
template <typename F>
void decodeLanewise(Decoder &d, F) {
  Lanewise<F>::takeOperands(d);
  d.inst.wrapped = forHost<Lanewise<F>::run>(d);
  d.emit(d.inst.flags.rounding == Rounding::Nearest ? d.inst.wrapped
                                                    : runWithRounding);
}

/// As `decodeLanewise`, for forms too rare or slow to be worth two builds.
template <typename F>
void decodeScalar(Decoder &d, F) {
  Lanewise<F>::takeOperands(d);
  d.inst.wrapped = Lanewise<F>::run;
  d.emit(d.inst.flags.rounding == Rounding::Nearest ? d.inst.wrapped
                                                    : runWithRounding);
}

/// Takes `.sync.aligned`. The instruction must then call `checkWholeWarp`.
inline void takeSyncAligned(Decoder &d) {
  d.needOneOf({"sync"});
  d.needOneOf({"aligned"});
  d.inst.meeting = Meeting::Here;
}

LOWP_SIM_INLINE void checkWholeWarp(const Warp &warp, Mask lanes) {
  if (lanes != kAllLanes)
    fail(Status::IllegalInstruction, "partial warp: only lanes ", Hex{lanes},
         " of warp ", warp.index, " execute an instruction that needs all 32");
}

/// Calls `visit.operator()<T>()` with the unsigned type as wide as `type`.
template <typename Visit>
void visitWidth(Decoder &d, Type type, Visit visit) {
  switch (type.width()) {
  case 16:
    return visit.template operator()<uint16_t>();
  case 32:
    return visit.template operator()<uint32_t>();
  case 64:
    return visit.template operator()<uint64_t>();
  default:
    d.refuse("no form has this type");
  }
}

/// As `visitWidth`, with a signed type for signed integers.
template <typename Visit>
void visitInteger(Decoder &d, Type type, Visit visit) {
  d.require(type.isInteger(), "expected an integer type");
  visitWidth(d, type, [&]<typename U>() {
    if (type.kind == Type::Signed)
      visit.template operator()<std::make_signed_t<U>>();
    else
      visit.template operator()<U>();
  });
}

} // namespace lowp::sim

#endif // LOWP_LIB_SIMULATOR_INSTRUCTIONS_LANEWISE_H
