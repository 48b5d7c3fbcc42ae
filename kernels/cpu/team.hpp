// The CPU's Team, Sum, Sums and Memo, and the loops that divide work among threads. On the CPU a team is one thread.
// common/backend_contract.hpp says how kernels use these. Included once for each instruction set.

#include "kernels/cpu/vec.hpp"
// lanes.hpp needs vec.hpp, so the order matters.
#include "kernels/cpu/lanes.hpp"

using Executor = Threads;

// A running sum. Every 256 terms the recent ones are moved to `earlier`, which slows the growth of the rounding error
// on a long row. Terms go to the four `recent` sums in turn, so that an addition need not wait for those before it.
struct Sum {
  Vec earlier{};
  Vec recent0{}, recent1{}, recent2{}, recent3{};

  OPSBUILD_MATH void add(Vec x, Lanes at) {
    const Vec added = recent0 + keep(x, 0, at.count, 0);
    recent0 = recent1, recent1 = recent2, recent2 = recent3, recent3 = added;
    if (__builtin_expect((~at.index & (int64_t{255} * kLanes)) == 0, 0)) *this = {lanes()};
  }

  OPSBUILD_MATH Vec lanes() const { return earlier + ((recent0 + recent1) + (recent2 + recent3)); }
};

// kLanes separate running sums, each kept as a vector until Team::sum() adds up its lanes. `which` must be a constant
// once loops are unrolled, so that they stay in registers.
struct Sums {
  Vec of[kLanes];

  OPSBUILD_MATH Sums() {
    unrolled<kLanes>([&](int which) { of[which] = Vec{}; });
  }

  OPSBUILD_MATH void add(int which, Vec x) { of[which] += x; }
};

// The largest magnitude in each lane so far. It is kept as an integer, so that NaN counts as larger than infinity.
template <typename T>
struct Magnitude {
  const T* array;
  Ints largest{};

  OPSBUILD_MATH void add(Lanes at) {
    const Ints size = Ints(abs(values(at)));
    largest = size > largest ? size : largest;
  }

  OPSBUILD_MATH Vec values(Lanes at) const { return load(array, at); }
};

// One thread, working on the positions [begin, end) of a row or an array. compute_chunks() and compute_pieces() make
// one for each call of compute(). With a single worker, a reduction only has to combine the lanes of a vector, and
// nothing waits. So a kernel that breaks the contract's rules on reductions still works here, and fails on a GPU.
struct Team {
  int64_t begin;
  int64_t end;
  float* scratch = nullptr;  // the thread's buffer for a Memo; null under for_each_chunk()

  // Calls body(Lanes) on each vector's worth of positions. The body is inlined twice, so that the main loop knows
  // its vectors to be full.
  template <typename Body>
  __attribute__((flatten)) OPSBUILD_MATH void each(Body body) const {
    int64_t index = begin;
    const int64_t last = end - kLanes;
    for (; index <= last; index += kLanes) body(Lanes{index, kLanes});
    if (index < end) body(Lanes{index, static_cast<int>(end - index)});
  }

  // The same for a body of a few instructions, beside which those of the loop itself would count.
  template <typename Body>
  __attribute__((flatten)) OPSBUILD_MATH void each_briefly(Body body) const {
    int64_t index = begin;
    constexpr int64_t kStride = int64_t{4} * kLanes;
    for (; index <= end - kStride; index += kStride)
      unrolled<4>([&](int64_t i) { body(Lanes{index + i * kLanes, kLanes}); });
    within(index, end).each(body);
  }

  // Calls finish(at, start(at)), with each finish() after the next start(). Its instructions would otherwise fill the
  // CPU's queue while they wait for the end of a long formula, and hold up the next vector.
  template <typename Start, typename Finish>
  __attribute__((flatten)) OPSBUILD_MATH void each_staged(Start start, Finish finish) const {
    Vec pending{};
    int64_t index = begin;
    for (; index <= end - kLanes; index += kLanes) {
      const Vec next = start(Lanes{index, kLanes});
      if (index > begin) finish(Lanes{index - kLanes, kLanes}, pending);
      pending = next;
    }
    if (index > begin) finish(Lanes{index - kLanes, kLanes}, pending);
    const Lanes rest{index, static_cast<int>(end - index)};
    if (index < end) finish(rest, start(rest));
  }

  // Return the same worker on the positions [first, limit), or on [0, limit).
  OPSBUILD_MATH Team within(int64_t first, int64_t limit) const { return {first, limit, scratch}; }
  OPSBUILD_MATH Team over(int64_t limit) const { return within(0, limit); }

  // The only worker is the leader.
  OPSBUILD_MATH bool is_leader() const { return true; }

  // These reduce over all lanes. No lane given to max() may be NaN.
  OPSBUILD_MATH float sum(const Sum& own) const { return sum_of_lanes(own.lanes()); }
  OPSBUILD_MATH TwoSums sum(const Sum& first, const Sum& second) const { return {sum(first), sum(second)}; }
  OPSBUILD_MATH Vec sum(const Sums& own) const { return sums_of_lanes(own.of); }
  OPSBUILD_MATH float max(Vec x) const { return max_of_lanes(x); }

  template <typename T>
  OPSBUILD_MATH float max(const Magnitude<T>& own) const {
    return max_of_lanes(min(Vec(own.largest), broadcast(HUGE_VALF)));
  }

  // CPU teams do not wait for each other, so they need not agree on a loop's bound.
  OPSBUILD_MATH int max_across_teams(int own) const { return own; }
};

// A Memo has room for at least this many positions, even if the row is shorter.
constexpr int64_t kMemoCapacity = Scratch::kOnStack;
constexpr bool kRowInRegisters = false;

// Keeps a row's fp32 values between passes, in the thread's Scratch, at the index of their column. The whole row fits,
// so get() never recomputes. Call put() for a position before get(): the buffer is not cleared between rows. All Memos
// of a team would share the one buffer, so a team may have only one at a time.
class Memo {
 public:
  OPSBUILD_MATH explicit Memo(Team team) : values_(team.scratch) {}

  OPSBUILD_MATH Vec put(Lanes at, Vec x) {
    store(values_, Lanes{at.index, kLanes}, x);
    return x;
  }

  OPSBUILD_MATH Vec get(Lanes at) const { return load(values_, Lanes{at.index, kLanes}); }

  template <typename Again>
  OPSBUILD_MATH Vec get(Lanes at, const Again& /*recompute*/) const {
    return get(at);
  }

 private:
  float* values_;
};

// compute_chunks() and compute_pieces() inline everything that they call, and take their structs by value. Only then
// can the compiler see that no store changes a pointer or a setting, and keep them all in registers. They are not
// inlined themselves, or each kernel would be compiled twice.
template <int Form, typename Options, typename Item>
__attribute__((flatten, noinline)) void compute_chunks(const Options options, Item item, int64_t begin, int64_t end) {
  if constexpr (Form < kFormsOf<Item>) item.assume(Form);
  for (; begin < end; begin += kChunk) compute(options, item, Team{begin, end - begin < kChunk ? end : begin + kChunk});
}

template <int Form, typename T, typename Work>
__attribute__((flatten, noinline)) void compute_pieces(Work work, RowPieces pieces, int64_t first, int64_t last,
                                                       float* scratch) {
  if constexpr (Form < kFormsOf<Work>) work.assume(Form);
  for (int64_t index = first; index < last; ++index) {
    const bool is_whole = Work::kNeedsWholeRow || pieces.per_row.value() == 1;
    const RowPiece<Index> piece = is_whole ? RowPiece<Index>{index, 0, pieces.row_width} : piece_at(pieces, index);
    compute(work, Row<T>{piece.row}, Team{piece.begin, piece.end, scratch});
  }
}

// Calls body(form) with the form of an item or of work as a constant, which is kFormsOf<Item> if it has none.
template <int Form = 0, typename Item, typename Body>
void with_form_of(const Item& item, Body body) {
  if constexpr (Form < kFormsOf<Item>) {
    if (item.form() != Form) return with_form_of<Form + 1>(item, body);
  }
  body(std::integral_constant<int, Form>{});
}

// Nearly every x86-64 CPU has AVX2. So there the baseline has one loop for all forms, which builds a fifth faster.
#ifdef __x86_64__
constexpr bool kIsSeldomRun = kLanes == 4;
#else
constexpr bool kIsSeldomRun = false;
#endif

// Calls compute(options, item, team) on each chunk of each item.
template <typename Options, typename Item>
void for_each_chunk(const Options& options, const std::vector<Item>& items, Threads threads) {
  split_evenly(items, threads, kElementsPerThread, [&](const Item& item, int64_t begin, int64_t end) {
    with_form_of<kIsSeldomRun ? kFormsOf<Item> : 0>(
        item, [&](auto form) { compute_chunks<form()>(options, item, begin, end); });
  });
}

// Calls compute(work, row, team) on each row, or on each piece of each row.
template <typename T, typename Work>
void for_each_row(const Work& work, RowPieces pieces, Threads threads) {
  const int64_t grain = divide_up(kElementsPerThread, pieces.width * pieces.depth);
  parallel_for(threads, pieces.count, grain, [&](int64_t first, int64_t last) {
    Scratch scratch(pieces.width);
    with_form_of(work, [&](auto form) { compute_pieces<form(), T>(work, pieces, first, last, scratch.data()); });
  });
}
