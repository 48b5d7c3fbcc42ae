// Compiles the row kernels for the GPU, and chooses each call's launch.
//
// A call is usual if its arrays are aligned, its rows are whole vectors and its indices fit in 32 bits. It then gets a
// kernel that tests none of that, and in which a row of up to 16,384 columns stays in registers between passes. Any
// other call gets the general kernel, except that softmax has one of its own for longer rows.
#include "kernels/rows/rows.hpp"

#define OPSBUILD_KERNEL "kernels/rows/rows_kernel.hpp"
#include "kernels/cuda/backend.cuh"
#include "kernels/rows/long_softmax.cuh"
#include "kernels/rows/usual_rows.cuh"

namespace opsbuild {
namespace gpu {

// Up to this width a thread holds two vectors of a row, and beyond it four. Softmax has so long a set-up that in 16
// bits it pays to share that among four sooner.
template <typename T, typename Work>
constexpr int64_t kNarrowRow = std::is_same_v<Work, Softmax> && sizeof(T) == 2 ? 1024 : 4096;
// The threads that an elementwise kernel puts on one piece of a row.
constexpr int kPieceThreads = 128;

// Returns the most registers that a thread may have. Four vectors of a wide row need more than the usual number, and so
// do the six of an fp32 rotation.
template <typename Team, typename T, typename Work, bool Plain>
OPSBUILD_ANYWHERE constexpr int most_registers() {
  constexpr bool kIsWide =
      std::is_same_v<Team, held4::Team> && kReduces<Work> && !(kMovesCodes<Work> && sizeof(T) == 2);
  if (std::is_same_v<Work, Rotary> && sizeof(T) == 4) return 64;
  if (!kIsWide) return 48;
  if (sizeof(T) == 4) return 96;
  return Plain ? 64 : 80;
}

template <typename Team, typename T, typename Work, bool Plain>
__global__ void OPSBUILD_AT_MOST_REGISTERS((most_registers<Team, T, Work, Plain>()))
    usual_row_kernel(const Work given, const RowPieces given_pieces, const Teams given_teams) {
  Work work = given;
  work.rows.width = static_cast<uint32_t>(work.rows.width);
  assume_usual(work, Plain);
  if constexpr (Plain) work.assume(0);
  RowPieces pieces = given_pieces;
  if constexpr (Work::kNeedsWholeRow) {
    pieces.per_row = Divisor();
    pieces.width = pieces.row_width = work.rows.width;
  }
  Teams teams = given_teams;
  // With 16-bit pairs a thread has so few bytes that finding its stripe costs more than it gains.
  if constexpr (!std::is_same_v<Work, Rotary> || (!Plain && sizeof(T) == 2)) teams.stripes = Divisor();
  compute_own_piece<Team, T>(work, pieces, teams);
}

template <typename Team, typename T, typename Work>
void launch_usual(const Work& work, Stream stream) {
  constexpr int kColumnsEach = kLanes * Team::kVectorsEach;
  const Rows& rows = work.rows;
  const RowPieces pieces = Work::kNeedsWholeRow
                               ? whole_rows(rows.count, rows.width)
                               : chunks_of_rows(rows.count, rows.width, int64_t{kColumnsEach} * kPieceThreads);
  const int64_t threads = divide_up(smaller(pieces.width, columns_at_once(work)), kColumnsEach);
  Teams teams = Teams::of_at_least(smaller<int64_t>(threads, kMaxThreads));
  if constexpr (std::is_same_v<Work, Rotary>) {
    teams.stripe_pieces = static_cast<int>(rows_of_stripe(work, sizeof(T)));
    teams.stripes = Divisor(rows.count / teams.stripe_pieces);
  }
  auto kernel = usual_row_kernel<Team, T, Work, false>;
  if constexpr (kFormsOf < Work >> 0) {
    if (work.form() == 0) kernel = usual_row_kernel<Team, T, Work, true>;
  }
  launch(kernel, teams.grid(pieces), stream, work, pieces, teams);
}

// Chooses how many vectors a thread has. It should have 32 bytes or more of each large array in flight, or too few
// loads are pending to keep the memory busy. Codes are so small that a thread needs several vectors to repay its
// set-up.
template <typename T, typename Work>
void launch_usual_as(const Work& work, Stream stream) {
  constexpr bool kIs16Bit = sizeof(T) == 2;
  if constexpr (kMovesCodes<Work> && kReduces<Work> && kIs16Bit) {
    launch_usual<held4::Team, T>(work, stream);
  } else if constexpr (kReduces<Work>) {
    const bool is_narrow = work.rows.width <= kNarrowRow<T, Work>;
    (is_narrow ? launch_usual<held2::Team, T, Work> : launch_usual<held4::Team, T, Work>)(work, stream);
  } else if constexpr (kMovesCodes<Work> || (kIs16Bit && !Work::kNeedsWholeRow)) {
    launch_usual<held2::Team, T>(work, stream);
  } else {
    launch_usual<looped::Team, T>(work, stream);
  }
}

template <typename Work>
bool is_usual(const Work& work) {
  constexpr int64_t kLargestIndex = int64_t{1} << 30;
  const Rows& rows = work.rows;
  return rows.count > 0 && rows.width > 0 && rows.width % kLanes == 0 &&
         rows.width <= (kReduces<Work> ? held4::kMemoCapacity : kLargestIndex / 2) &&
         rows.count * divide_up(rows.width, int64_t{kLanes} * kPieceThreads) <= kLargestIndex &&
         all_aligned(rows.input, rows.output) && has_usual_operands(work);
}

}  // namespace gpu

template <typename Work>
void run(const Work& work, Stream stream) {
  if constexpr (std::is_same_v<Work, Softmax>) {
    if (gpu::is_long(work)) return gpu::launch_long(work, stream);
  }
  if (!gpu::is_usual(work)) return gpu::general::schedule(work, stream);
  with_element_type(work.rows.dtype, [&](auto element) { gpu::launch_usual_as<decltype(element)>(work, stream); });
}

OPSBUILD_ROW_KERNELS(Stream)

}  // namespace opsbuild
