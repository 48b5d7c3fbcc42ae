// The kernel language: every name that a backend must define, what it means, and a compile-time check that it is there.
//
// A kernel's maths is written once, in a *_kernel.hpp file, and compiled by each backend. The CPU has `baseline`,
// `avx2` and `avx512` (cpu/each_isa.hpp). A GPU has `general`, `looped`, `held2` and `held4` (cuda/backend.cuh). Each
// is a namespace like this:
//
//   namespace opsbuild::avx2 {
//   namespace backend = avx2;                       // tells this file which namespace to check
//   #include "kernels/cpu/avx2.hpp"                 // defines the names that are listed below
//   #include "kernels/common/backend_contract.hpp"  // checks them
//   #include OPSBUILD_KERNEL                        // the kernel file, which uses them
//   }
//
// Because they are pasted into a namespace, and several times into one source file, this file and the kernel files
// have no include guard and include no ordinary header. The backend includes <type_traits>, <vector> and
// common/pieces.hpp beforehand. A kernel may use those, its family's header (such as rows/rows.hpp), the float
// functions of <cmath>, and the names below. Anything else in a backend's namespace is private to that backend.
//
// A kernel file in turn defines two functions:
//
//   schedule(work, executor)  Runs on the host, and is called by run(). It passes the work to for_each_row() or
//                             for_each_chunk(), once for each pass over the data.
//   compute(..., team)        Runs on the CPU's threads or on the GPU, and is called by those two for each part.
//
// If the compiler reports an error in this file, the backend lacks the name on that line, or declares it with other
// types. The checks see declarations only and generate no code; tests/ops/test_kernel_*.py check the behaviour.

// OPSBUILD_MATH goes before every function that compute() calls, and before compute() itself. It forces inlining, and
// on a GPU makes the function device code. OPSBUILD_RARE takes its place on a template that seldom runs, and keeps that
// out of line.
#if !defined(OPSBUILD_MATH) || !defined(OPSBUILD_RARE)
#error "a kernel backend must define the macros OPSBUILD_MATH and OPSBUILD_RARE"
#endif

// Requires that an expression compiles and has the type `Result`.
#define OPSBUILD_REQUIRE(Result, ...)                                            \
  static_assert(std::is_same_v<std::remove_cv_t<decltype(__VA_ARGS__)>, Result>, \
                "a kernel backend must define " #__VA_ARGS__ ", of type " #Result)

// The variables in this namespace are sample arguments for the checks. They are never defined or evaluated.
namespace contract {

// ---- Vectors

// A Vec is kLanes fp32 values, called lanes, that one worker handles at a time: a SIMD register on the CPU, and eight
// registers of one thread on a GPU. It is passed by value. `Vec{}` is all zeros.
using backend::kLanes;
using backend::Vec;
static_assert(kLanes >= 4 && (kLanes & (kLanes - 1)) == 0 && kChunk % kLanes == 0,
              "a kernel backend's kLanes must be a power of two, at least 4, that divides kChunk");

// An Index holds any position in a row and any row's number. It has 32 bits in a backend that is only given such work.
using backend::Index;
using backend::Lanes;
static_assert(std::is_same_v<Lanes, LanesOf<Index>>, "a kernel backend's Lanes must be LanesOf<Index>");

extern const Vec x, y;
extern const float scalar;
extern const Index count;

// Arithmetic works lane by lane, and a float on either side stands for that value in every lane. Unary minus and
// compound assignments such as += are not part of the language.
OPSBUILD_REQUIRE(Vec, (x + y) + (x + scalar) + (scalar + x));
OPSBUILD_REQUIRE(Vec, (x - y) - (x - scalar) - (scalar - x));
OPSBUILD_REQUIRE(Vec, (x * y) * (x * scalar) * (scalar * x));
OPSBUILD_REQUIRE(Vec, (x / y) / (x / scalar) / (scalar / x));

// These work lane by lane too. sqrt() and exp2() are right to 2 units in the last place, and exp2() may return 0 for
// results below 3e-38. If a lane of `x` is NaN, max() and min() return the lane of `y`; if a lane of `y` is NaN, the
// result differs between backends.
OPSBUILD_REQUIRE(Vec, backend::abs(x));
OPSBUILD_REQUIRE(Vec, backend::sqrt(x));
OPSBUILD_REQUIRE(Vec, backend::exp2(x));
OPSBUILD_REQUIRE(Vec, backend::max(x, y));
OPSBUILD_REQUIRE(Vec, backend::min(x, y));

// These are right to 2 units in the last place, and cost much less than an exact division on some backends. They may
// treat a divisor below 2^-126 as 0, and one above 2^126 as infinity. reciprocal_root() takes any number.
OPSBUILD_REQUIRE(Vec, backend::divide_roughly(x, y));
OPSBUILD_REQUIRE(float, backend::reciprocal(scalar));
OPSBUILD_REQUIRE(float, backend::reciprocal_root(scalar));

// Returns x / scalar, rounded as that division is, for a `scalar` from 2^-60 to 2^126 and quotients from 2^-30 to 2^30.
// A smaller quotient may be off in its last place.
OPSBUILD_REQUIRE(Vec, backend::divide_exactly(x, scalar));

// round_stochastically(x, counter) rounds each finite lane to one of the two bf16 values around it, and the closer one
// is the likelier in proportion. Lane i's choice depends only on its value and on counter + i, on every backend.
OPSBUILD_REQUIRE(Vec, backend::round_stochastically(x, 0U));

// where(condition, x, y) takes each lane from `x` if the condition holds for it, and from `y` otherwise. The only
// conditions are `Vec < float` and `Vec > float`, and both are false for NaN.
OPSBUILD_REQUIRE(Vec, backend::where(x < scalar, x, y));
OPSBUILD_REQUIRE(Vec, backend::where(x > scalar, x, y));

// Returns `scalar` in every lane.
OPSBUILD_REQUIRE(Vec, backend::broadcast(scalar));

// Returns 0, 1, 2 and so on, up to kLanes - 1.
OPSBUILD_REQUIRE(Vec, backend::lane_numbers());

// keep(x, first, limit, scalar) returns the lanes [first, limit) of `x`, and `scalar` in the others. The bounds may be
// negative or exceed kLanes.
OPSBUILD_REQUIRE(Vec, backend::keep(x, count, count, scalar));

// ---- Moving values between the lanes of one worker

extern float (&value_of_lane)(int);
extern Vec (&combine)(Vec, Vec);
extern const Vec* const vectors;

// Returns the Vec whose lane i is value_of_lane(i).
OPSBUILD_REQUIRE(Vec, backend::lanewise(value_of_lane));

// lane_of(vectors, i) returns lane i % kLanes of vectors[i / kLanes]. `i` must be a constant once loops are unrolled,
// or a GPU would have to move the vectors from registers to memory.
OPSBUILD_REQUIRE(float, backend::lane_of(vectors, 0));

// fold_every<Step>(x, combine) reduces the lanes in `Step` interleaved groups: each lane i receives the combination of
// all lanes j with j % Step == i % Step. `Step` is a power of two up to kLanes, and `combine` is a sum or a maximum.
OPSBUILD_REQUIRE(Vec, backend::fold_every<2>(x, combine));

// Turns each pair (a, b) of neighbouring lanes into (-b, a), as rotary embeddings need.
OPSBUILD_REQUIRE(Vec, backend::rotate_pairs(x));

// ---- Short loops

extern void (&loop_body)(int);

// unrolled<Count>(body) calls body(i) for i from 0 to Count - 1. The loop is unrolled, so arrays that are indexed with
// i can stay in registers. `Count` is at most 16.
OPSBUILD_REQUIRE(void, backend::unrolled<2>(loop_body));

// each_below<MaxCount>(n, body) calls body(i) for each i from 0 that is below both `MaxCount` and n. It is unrolled on
// a GPU, which needs constant indices, and stays a loop on the CPU.
OPSBUILD_REQUIRE(void, backend::each_below<2>(1, loop_body));

// ---- Memory

extern const Lanes at;
extern const float* const fp32_input;
extern const Float16* const fp16_input;
extern const BFloat16* const bf16_input;
extern const uint8_t* const packed_input;
extern float* const fp32_output;
extern Float16* const fp16_output;
extern BFloat16* const bf16_output;
extern uint8_t* const packed_output;

// Reads `at.count` elements from array[at.index] on, and converts them to fp32. The other lanes are 0. No other element
// is touched, and the array needs only the alignment of its element type.
OPSBUILD_REQUIRE(Vec, backend::load(fp32_input, at));
OPSBUILD_REQUIRE(Vec, backend::load(fp16_input, at));
OPSBUILD_REQUIRE(Vec, backend::load(bf16_input, at));

// The same, for an array that is in the cache, such as a norm's weights, and so is not worth asking for early.
OPSBUILD_REQUIRE(Vec, backend::load_cached(fp32_input, at));

// Returns x + load(array, at), or `x` if the array is null.
OPSBUILD_REQUIRE(Vec, backend::plus(x, fp32_input, at));

// Writes the first `at.count` lanes to the same positions, rounded to nearest with ties to even.
OPSBUILD_REQUIRE(void, backend::store(fp32_output, at, x));
OPSBUILD_REQUIRE(void, backend::store(fp16_output, at, x));
OPSBUILD_REQUIRE(void, backend::store(bf16_output, at, x));

// These load and store codes, the signed 8-bit or 4-bit integers of a quantized tensor. Of two 4-bit codes, the first
// is in the low half of their byte. `at` counts codes rather than bytes, and must cover whole bytes. store_codes()
// rounds to nearest with ties to even and does not clamp, so every rounded lane must fit in a code.
OPSBUILD_REQUIRE(Vec, backend::load_codes<8>(packed_input, at));
OPSBUILD_REQUIRE(Vec, backend::load_codes<4>(packed_input, at));
OPSBUILD_REQUIRE(void, backend::store_codes<8>(packed_output, at, x));
OPSBUILD_REQUIRE(void, backend::store_codes<4>(packed_output, at, x));

// Hints that array[at.index], of any element type, will be used soon. The address may lie outside the array, and a
// backend may ignore the hint.
OPSBUILD_REQUIRE(void, backend::prefetch(fp32_input, at));

// ---- Sums

// A Sum is one worker's running total. It starts at 0, add() adds the lanes of a Vec that `at` covers, and team.sum()
// gives the total of the whole team. Assigning `Sum{}` resets it.
using backend::Sum;
extern Sum sum;
OPSBUILD_REQUIRE(void, sum.add(x, at));

// A Sums is kLanes separate running totals, such as the dot products of a query with kLanes keys. They start at 0.
// add(i, x) adds all lanes of `x` to total i, where `i` must be a constant once loops are unrolled. team.sum() returns
// total i in lane i. It is meant for short rows: unlike Sum, it does nothing to limit the growth of rounding errors.
using backend::Sums;
extern Sums sums;
OPSBUILD_REQUIRE(void, sums.add(0, x));

// A Magnitude<T>{array} is the largest absolute value among the vectors of that array which one worker has added to it.
// team.max() gives that of the whole team, or infinity if any value was NaN. values() gives an added vector again.
using backend::Magnitude;
extern Magnitude<float> magnitude;
OPSBUILD_REQUIRE(void, magnitude.add(at));
OPSBUILD_REQUIRE(Vec, magnitude.values(at));

// ---- Teams

// A Team is the group of workers that together process the positions [begin, end) of one row or array. On the CPU it
// is one thread. On a GPU it is 1 to 512 neighbouring threads of a block, and a block may hold several teams.
//
// The backend makes the team, and every worker calls compute() with it, so local variables belong to one worker. A
// typical kernel calls each() to accumulate, then sum() or max() to combine the workers' results, and then each()
// again to write the output. A kernel must keep two rules, which only the GPU backend and its emulator enforce:
//
// 1. sum(), max() and max_across_teams() are reductions, and all teams of a block must make the same reductions in the
//    same order. So a reduction may not be inside each(), or under a condition that differs between rows. Pass such a
//    condition or loop bound through max_across_teams() first.
// 2. A team may be idle, with begin == end, because spare teams fill up the last block. An idle team is given row 0. It
//    must take part in the reductions and write nothing. each() gives it no position, but is_leader() is still true for
//    one of its workers.
using backend::Team;
extern const Team team;
extern void (&vector_body)(Lanes);
OPSBUILD_REQUIRE(Index, team.begin);
OPSBUILD_REQUIRE(Index, team.end);

// Cuts [begin, end) into vectors of kLanes positions, of which the last may be shorter, and calls vector_body(at) once
// for each, on one of the workers. Every each() over the same range gives a worker the same vectors. It may
// also call the body with a count of 0 and an index past the end. load() may then give the array's first vector, and
// store() and Sum::add() do nothing.
OPSBUILD_REQUIRE(void, team.each(vector_body));

// The same, for a body of only a few instructions. The CPU unrolls the loop.
OPSBUILD_REQUIRE(void, team.each_briefly(vector_body));

// The same, for a long body in two stages: finish(at, start(at)). The CPU starts a vector before it finishes the last.
extern Vec (&start)(Lanes);
extern void (&finish)(Lanes, Vec);
OPSBUILD_REQUIRE(void, team.each_staged(start, finish));

// within(first, limit) returns the same workers on the positions [first, limit), and over(limit) on [0, limit). An idle
// team stays idle.
OPSBUILD_REQUIRE(Team, team.within(count, count));
OPSBUILD_REQUIRE(Team, team.over(count));

// Is true for exactly one worker, which should write the results that exist once per team.
OPSBUILD_REQUIRE(bool, team.is_leader());

// These reduce over all workers of the team, in a fixed order, and give every worker the same result. max() returns
// the largest of all lanes, none of which may be NaN.
OPSBUILD_REQUIRE(float, team.sum(sum));
OPSBUILD_REQUIRE(TwoSums, team.sum(sum, sum));
OPSBUILD_REQUIRE(Vec, team.sum(sums));
OPSBUILD_REQUIRE(float, team.max(x));
OPSBUILD_REQUIRE(float, team.max(magnitude));

// Returns the largest value that any team of the block passes, so that all can run a loop equally often; see rule 1.
// The value must be exact in fp32. On the CPU teams are independent, and this returns its argument.
OPSBUILD_REQUIRE(int, team.max_across_teams(1));

// ---- Keeping a row between passes

// A Memo keeps the fp32 values that one pass over a row computes, so that later passes need not read and convert the
// inputs again. On the CPU it is a buffer that holds the whole row. On a GPU it is a few registers of each
// thread, so it may hold only a part of the row.
//
// Construct it from the team whose each() will supply the positions. Call put() in one pass, and get() with the same
// `at` in later ones; another put() replaces the value. A worker can get only what it put itself. A team may have one
// Memo at a time, and only under for_each_row() with whole_rows(). On the CPU `at` may also be any other position
// below kMemoCapacity, which attention uses to keep several heads in one Memo.
using backend::Memo;
extern Memo memo;
extern Vec (&recompute)(Lanes);
OPSBUILD_REQUIRE(Memo, Memo(team));

// A Memo holds at least this many positions on the CPU, even if the row is shorter, and at most this many on a GPU.
// Attention relies on there being room for a head of 2048 columns.
using backend::kMemoCapacity;
static_assert(kMemoCapacity >= 2048, "a kernel backend's kMemoCapacity must be at least 2048");

// Is true if the Memo always holds the whole row in registers, so that one more pass over it costs little.
OPSBUILD_REQUIRE(bool, backend::kRowInRegisters);

// Stores all lanes of `x` if there is room for them, and returns `x`.
OPSBUILD_REQUIRE(Vec, memo.put(at, x));

// Returns the stored value, or recompute(at) if there was no room for it. The two must be equal.
OPSBUILD_REQUIRE(Vec, memo.get(at, recompute));

// Returns the stored value. This form is only for rows of at most kMemoCapacity positions.
OPSBUILD_REQUIRE(Vec, memo.get(at));

// ---- Starting work, from schedule()

// An Executor says where work runs: it is Threads on the CPU and Stream on a GPU (common/work.hpp). The CPU backends
// return when the work is done, and the GPU backend when it is queued. Either way a pass sees all that earlier passes
// wrote. A GPU receives copies of `work`, `options` and the items, so these must be trivially copyable.
using backend::Executor;
extern const Executor executor;

struct Settings {
  static constexpr bool kNeedsWholeRow = true;
};
struct Item {
  int64_t size;
};
extern const Settings work, options;
extern const RowPieces pieces;
extern const std::vector<Item> items;

// for_each_row<T>() calls compute(work, Row<T>{index}, team) for each piece of each row, in any order. The team's range
// is the piece's columns. `work.kNeedsWholeRow` says whether the pieces are always whole rows. There must be at least
// one piece, and at least one column.
OPSBUILD_REQUIRE(void, backend::for_each_row<float>(work, pieces, executor));

// Cuts each item's positions [0, item.size) into chunks of kChunk, and calls compute(options, item, team) for each
// chunk, in any order. The team's range is the chunk, and it is never idle. Empty items are skipped.
// An item may have forms; see common/work.hpp.
OPSBUILD_REQUIRE(void, backend::for_each_chunk(options, items, executor));

}  // namespace contract

#undef OPSBUILD_REQUIRE
