// One warp's share of a span, on tensor cores, 16 keys at a time. attention_cuda.cu says in which order the functions
// are called, and cuda/tensor_cores.cuh how a warp holds a matrix. A quad is four neighbouring threads.
//
// The first product is queries x keys^T, which leaves the scores of head g in quad g. The second is
// values^T x weights^T, which wants the weights of head g just there. Keys and values go from global memory straight
// into the operands, 16 bytes at a time. That shuffles a head's columns, which does no harm as long as the queries are
// shuffled alike and the sums are put back in order.
#pragma once

#include "kernels/attention/partial.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace opsbuild::gpu {

template <typename T, int Width>
class TensorCoreWarp {
  // A quad reads 32 columns of a key at once, and the eight quads together read 64 columns of a value.
  static constexpr int kKeyVectors = Width / 32;
  static constexpr int kValueVectors = Width / 64;

  // Tensor cores take weights of type T, which would lose most of their digits. So each weight is split into terms that
  // add up to it within 2^-20. A term is made slightly too small, so that the next is positive and an infinite value
  // does not become NaN. Weights are also enlarged, or the small ones would underflow in fp16.
  static constexpr bool kIsHalf = std::is_same_v<T, Float16>;
  static constexpr int kTerms = kIsHalf ? 2 : 3;
  static constexpr float kJustBelowOne = 1 - (kIsHalf ? 0x1p-10F : 0x1p-7F);
  static constexpr float kEnlargement = kIsHalf ? 0x1p15F : 1;

 public:
  static constexpr int kKeys = 16;

  OPSBUILD_MATH TensorCoreWarp(const Span<T>& span, int lane)
      : span_(span), quad_(lane / 4), rank_(lane % 4), slope_(span.slope_of(quad_)) {}

  OPSBUILD_MATH void fetch_keys(int first) {
    unrolled<2>([&](int half) {
      unrolled<kKeyVectors>(
          [&](int v) { keys_[half][v] = span_.fetch(span_.keys, first + 8 * half + quad_, key_column(v)); });
    });
  }

  OPSBUILD_MATH void fetch_values(int first) {
    unrolled<4>([&](int i) {
      unrolled<kValueVectors>(
          [&](int v) { values_[i][v] = span_.fetch(span_.values, own_key(first, i), value_column(v)); });
    });
  }

  OPSBUILD_MATH void score(const Queries<T, Width>& queries, int first) {
    float products[2][4]{};
    unrolled<kKeyVectors>([&](int v) {
      const Elements<T> query = queries.get(quad_, key_column(v));
      unrolled<4>([&](int step) {
        const int half = step % 2;
        const int word = step / 2 * 2;
        const Elements<T>& key = keys_[half][v];
        multiply_add<T>(products[half], {{query.word[word], 0, query.word[word + 1], 0}},
                        {{key.word[word], key.word[word + 1]}});
      });
    });
    unrolled<4>([&](int i) { scores_[i] = span_.score(products[i / 2][i % 2], own_key(first, i), slope_); });
  }

  OPSBUILD_MATH void add_values() {
    float peak = peak_;
    unrolled<4>([&](int i) { peak = fmaxf(peak, scores_[i]); });
    unrolled<2>([&](int step) { peak = fmaxf(peak, __shfl_xor_sync(0xffffffffU, peak, 1 << step)); });
    const float rescale = weight_of(peak_, peak);
    const Vec weights = lanewise([&](int i) { return i < 4 ? weight_of(scores_[i % 4], peak) : 0; });
    peak_ = peak;
    total_ = total_ * rescale + ((weights.lane[0] + weights.lane[1]) + (weights.lane[2] + weights.lane[3]));

    Words<2> terms[kTerms];
    Vec rest = weights * kEnlargement;
    unrolled<kTerms>([&](int i) {
      const Elements<T> term = pack<T>(i + 1 < kTerms ? rest * kJustBelowOne : rest);
      terms[i] = {{term.word[0], term.word[1]}};
      rest = rest - unpack<T>(term);
    });

    float rescales[2];
    unrolled<2>([&](int i) { rescales[i] = __shfl_sync(0xffffffffU, rescale, 4 * own_head(i)); });
    unrolled<kValueVectors>([&](int v) {
      unrolled<4>([&](int word) {
        // A word holds two columns of one key, and an operand needs two keys of one column.
        Words<4> columns;
        unrolled<4>([&](int i) {
          columns.word[i] = __byte_perm(values_[i / 2 * 2][v].word[word], values_[i / 2 * 2 + 1][v].word[word],
                                        i % 2 == 0 ? 0x5410 : 0x7632);
        });
        // The running sums stay out of the tensor cores, whose rounding would shrink them a little at each call.
        float added[4]{};
        unrolled<kTerms>([&](int i) { multiply_add<T>(added, columns, terms[kTerms - 1 - i]); });
        unrolled<4>([&](int i) {
          float& sum = sums_[i % 2][v].lane[2 * word + i / 2];
          sum = sum * rescales[i % 2] + added[i];
        });
      });
    });
  }

  OPSBUILD_MATH void report(SharedPartial<Width>* of_heads) const {
    float total = total_;
    unrolled<2>([&](int step) { total += __shfl_xor_sync(0xffffffffU, total, 1 << step); });
    if (rank_ == 0) {
      of_heads[quad_].peak = peak_;
      of_heads[quad_].total = total;
    }
    each_below<2>(span_.heads - own_head(0), [&](int i) {
      unrolled<kValueVectors>(
          [&](int v) { of_heads[own_head(i)].put_sums(value_column(v), sums_[i][v] * (1 / kEnlargement)); });
    });
  }

 private:
  // A thread has the scores and the values of four keys, and the sums of two heads.
  OPSBUILD_MATH int own_key(int first, int i) const { return first + 2 * rank_ + i / 2 * 8 + i % 2; }
  OPSBUILD_MATH int own_head(int i) const { return 2 * rank_ + i; }
  OPSBUILD_MATH int key_column(int v) const { return (4 * v + rank_) * kLanes; }
  OPSBUILD_MATH int value_column(int v) const { return (8 * v + quad_) * kLanes; }

  Span<T> span_;
  int quad_;
  int rank_;
  float slope_;
  Elements<T> keys_[2][kKeyVectors]{};
  Elements<T> values_[4][kValueVectors]{};
  float scores_[4]{};
  float peak_ = -FLT_MAX;
  float total_ = 0;
  Vec sums_[2][kValueVectors]{};
};

}  // namespace opsbuild::gpu
