// One-token attention in two passes. The first runs an online softmax over each span of keys; the second merges a
// head's spans. In both a team shares the columns of a head. Included once per backend.

static_assert(kWidestHead <= kWidestMemo);

struct SpanPass {
  Attention attention;
};

struct MergePass {
  Attention attention;
};

// The positions of a sequence's cache that its new token sees.
struct Seen {
  int64_t begin;
  int64_t end;
};

OPSBUILD_MATH Seen seen_by(const Attention& work, int64_t sequence) {
  const int64_t length = work.lengths[sequence] < 0 ? 0 : least(work.lengths[sequence], work.capacity);
  return {work.window > 0 && work.window < length ? length - work.window : 0, length};
}

// What the spans of one head leave in the scratch. Weights are relative to their own span's peak.
struct Partials {
  float* sums;    // [spans, width]
  float* peaks;   // [spans]
  float* totals;  // [spans]
};

// `head` counts through the whole batch.
OPSBUILD_MATH Partials partials_of(const Attention& work, int64_t head) {
  float* const peaks = work.scratch + (work.batch * work.heads * work.width + 2 * head) * work.spans;
  return {work.scratch + head * work.spans * work.width, peaks, peaks + work.spans};
}

// Calls body(i) for each i below both kLanes and `count`, with i a constant.
template <typename Body>
OPSBUILD_MATH void each_key(int count, Body body) {
  OPSBUILD_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (i < count) body(i);
  }
}

// Rows run over [batch, cache_heads, spans, query heads of a cache head], so those that read the same keys are
// neighbours.
template <typename T>
OPSBUILD_MATH void compute(const SpanPass& pass, Row<T> row, Team team) {
  const Attention& work = pass.attention;
  const int64_t width = work.width;
  const int64_t sharers = work.heads / work.cache_heads;
  const int64_t span = row.index / sharers % work.spans;
  const int64_t cache_head = row.index / sharers / work.spans;
  const int64_t head = cache_head * sharers + row.index % sharers;
  const Seen seen = seen_by(work, head / work.heads);
  const int64_t first = least(seen.begin + span * kSpanKeys, seen.end);
  const auto count = static_cast<int>(least(seen.end - first, kSpanKeys));
  const float slope = work.slopes == nullptr ? 0 : work.slopes[head % work.heads];
  const T* const query = static_cast<const T*>(work.query) + head * width;

  Memo sums(team);
  team.each([&](Lanes at) { sums.put(at, Vec{}); });
  Vec total{};
  float peak = -FLT_MAX;  // finite, so that a score of -infinity gets a weight of 0 even if it comes first

  // A Vec's worth of keys at a time, each with its score in one lane.
  for (int done = 0, most = team.most_rounds(count); done < most; done += kLanes) {
    const int left = count - done;
    const int64_t start = (cache_head * work.capacity + first + least(done, count)) * width;
    const T* const keys = static_cast<const T*>(work.keys) + start;
    const T* const values = static_cast<const T*>(work.values) + start;

    Sums products;
    team.each([&](Lanes at) {
      const Vec part = load(query, at);
      each_key(left, [&](int i) { products.add(i, part * load(keys + i * width, at)); });
    });
    const Vec dots = team.sum(products);
    if (left <= 0) continue;

    const Vec distances = static_cast<float>(seen.end - 1 - first - done) - lane_numbers();
    const Vec scores = keep(dots * work.scale - distances * slope, left, -HUGE_VALF);
    const float new_peak = max_of_lanes(max(scores, broadcast(peak)));
    const Vec fade = exp(broadcast(peak - new_peak));
    const Vec weights = exp(scores - new_peak);
    peak = new_peak;
    total = total * fade + weights;
    team.each([&](Lanes at) {
      Vec sum = sums.get(at) * fade;
      each_key(left, [&](int i) { sum = sum + load(values + i * width, at) * lane_of(weights, i); });
      sums.put(at, sum);
    });
  }

  if (count == 0 || team.begin == team.end) return;
  const Partials partials = partials_of(work, head);
  team.each([&](Lanes at) { store(partials.sums + span * width, at, sums.get(at)); });
  if (team.leads()) {
    partials.peaks[span] = peak;
    partials.totals[span] = sum_of_lanes(total);
  }
}

template <typename T>
OPSBUILD_MATH void compute(const MergePass& pass, Row<T> head, Team team) {
  const Attention& work = pass.attention;
  const Seen seen = seen_by(work, head.index / work.heads);
  const int64_t spans = least((seen.end - seen.begin + kSpanKeys - 1) / kSpanKeys, work.spans);
  const Partials partials = partials_of(work, head.index);

  float peak = -FLT_MAX;
  for (int64_t span = 0; span < spans; ++span) peak = partials.peaks[span] > peak ? partials.peaks[span] : peak;

  T* const output = static_cast<T*>(work.output) + head.index * work.width;
  team.each([&](Lanes at) {
    Vec sum{};
    Vec total{};
    for (int64_t span = 0; span < spans; ++span) {
      const Vec fade = exp(broadcast(partials.peaks[span] - peak));
      sum = sum + load(partials.sums + span * work.width, at) * fade;
      total = total + fade * partials.totals[span];
    }
    store(output, at, spans == 0 ? sum : sum / total);
  });
}

template <typename T>
void attend(const Attention& work, Executor executor) {
  const int64_t heads = work.batch * work.heads;
  if (heads == 0 || work.width == 0) return;
  if (work.spans > 0) {
    for_each_row<T>(SpanPass{work}, whole_rows(heads * work.spans, work.width, kSpanKeys), executor);
  }
  for_each_row<T>(MergePass{work}, whole_rows(heads, work.width, work.spans + 1), executor);
}

inline void schedule(const Attention& work, Executor executor) {
  switch (work.dtype) {
    case DType::kFloat32:
      return attend<float>(work, executor);
    case DType::kFloat16:
      return attend<Float16>(work, executor);
    case DType::kBFloat16:
      return attend<BFloat16>(work, executor);
  }
}
