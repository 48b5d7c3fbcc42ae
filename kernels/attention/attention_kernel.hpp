// Attention of one token, in two passes. SpanPass runs an online softmax over each span of keys, and writes
// partial results to the scratch array. MergePass then combines the spans of each head. In both, a team's positions are
// the columns of a head. Included once per backend.

// A tile is a set of query heads that share a cache head and that one team processes together, so that each key or
// value that it loads serves them all. Their sums of values must fit in one Memo. On a GPU that allows only one head,
// but there attention_cuda.cu has its own code for the usual sizes.
constexpr int kHeadsPerTile = kMemoCapacity / kMaxHeadWidth;

template <int Heads>
struct SpanPass {
  static constexpr bool kNeedsWholeRow = true;
  Attention attention;
  int64_t tiles;  // the number of tiles, of `Heads` query heads each, for one cache head
};

struct MergePass {
  static constexpr bool kNeedsWholeRow = true;
  Attention attention;
};

// The running softmax of `Heads` heads: the highest score (`peak`) and the total weight of the keys so far. Keys arrive
// in rounds of kLanes, and advance() is called once for each round. A round's scores fill `Heads` vectors: lane l of
// vector v belongs to head l % Heads and key (v * kLanes + l) / Heads. Every lane of `peak` holds the peak of its head.
// The lanes of `total` are partial sums, which the caller adds up with fold_every() after the last round.
template <int Heads>
struct OnlineSoftmax {
  Vec peak;
  Vec total;

  // The peak starts finite, so that a score of -infinity gets a weight of 0 even if it comes first.
  OPSBUILD_MATH OnlineSoftmax() : peak(broadcast(-FLT_MAX)), total() {}

  // Turns a round's scores into weights, and returns the factor by which all earlier weights shrink.
  OPSBUILD_MATH Vec advance(Vec* scores) {
    const Vec before = peak;
    unrolled<Heads>([&](int v) { peak = max(scores[v], peak); });
    peak = fold_every<Heads>(peak, [&](Vec a, Vec b) { return max(a, b); });
    const Vec rescale = exp2((before - peak) * kLog2E);
    total = total * rescale;
    unrolled<Heads>([&](int v) {
      scores[v] = exp2((scores[v] - peak) * kLog2E);
      total = total + scores[v];
    });
    return rescale;
  }
};

// Returns the dot products of `Heads` queries with kLanes / Heads keys, laid out as one vector of OnlineSoftmax's
// scores. Only the first `count` keys are read, and `count` may be 0 or less. This calls team.sum(), so every team must
// call it equally often.
template <int Heads, typename T>
OPSBUILD_MATH Vec dot_products(const T* const* queries, const T* keys, int count, int64_t width, Team team) {
  Sums products;
  team.each([&](Lanes at) {
    unrolled<kLanes / Heads>([&](int i) {
      if (i >= count) return;
      const Vec key = load(keys + i * width, at);
      unrolled<Heads>([&](int head) { products.add(i * Heads + head, key * load(queries[head], at)); });
    });
  });
  return team.sum(products);
}

// Processes one span for one tile. `row` is an index into [batch, cache_heads, spans, tiles], flattened, so teams that
// read the same keys are neighbours. If the last tile has fewer than `Heads` heads, it repeats its last head.
template <int Heads, typename T>
OPSBUILD_MATH void compute(const SpanPass<Heads>& pass, Row<T> row, Team team) {
  constexpr int kKeysInVec = kLanes / Heads;
  const Attention& work = pass.attention;
  const int64_t width = work.width;
  const int64_t group_size = work.heads / work.cache_heads;
  const int64_t span = work.spans.remainder(row.index / pass.tiles);
  const int64_t cache_head = work.spans.quotient(row.index / pass.tiles);
  const int64_t sequence = cache_head / work.cache_heads;
  const KeyRange visible = visible_keys(work, sequence);
  const KeyRange own_keys = keys_of_span(work, visible, span);
  const int64_t first = own_keys.begin;
  const auto count = static_cast<int>(own_keys.end - first);

  const int64_t first_head = row.index % pass.tiles * Heads;
  const auto head_in_batch = [&](int head) {
    return cache_head * group_size + smaller(first_head + head, group_size - 1);
  };
  const T* queries[Heads];
  unrolled<Heads>([&](int head) { queries[head] = static_cast<const T*>(work.query) + head_in_batch(head) * width; });
  Vec slopes{};
  if (work.slopes != nullptr) {
    slopes = lanewise([&](int lane) { return work.slopes[head_in_batch(lane % Heads) - sequence * work.heads]; });
  }

  // The Memo holds the running sums of values, with the vectors of the tile's heads interleaved. They always fit in it.
  Memo sums(team);
  const auto slot = [&](int head, Lanes at) { return Lanes{at.index * Heads + Index{kLanes} * head, kLanes}; };
  team.each([&](Lanes at) { unrolled<Heads>([&](int head) { sums.put(slot(head, at), Vec{}); }); });
  OnlineSoftmax<Heads> softmax;

  for (int done = 0, bound = team.max_across_teams(count); done < bound; done += kLanes) {
    const int left = count - done;
    const int64_t start = (cache_head * work.capacity + first + done) * width;
    Vec weights[Heads];
    each_below<Heads>(Heads, [&](int v) {
      const int skipped = v * kKeysInVec;
      const T* const keys = static_cast<const T*>(work.keys) + start + skipped * width;
      const Vec scores = dot_products<Heads>(queries, keys, left - skipped, width, team) * work.scale;
      const Vec key_numbers = lanewise([&](int lane) { return static_cast<float>(lane - lane % Heads) / Heads; });
      const Vec distances = static_cast<float>(visible.end - 1 - first - done - skipped) - key_numbers;
      weights[v] = keep(scores - distances * slopes, 0, Index{left - skipped} * Heads, -HUGE_VALF);
    });
    const Vec rescale = softmax.advance(weights);

    const T* const values = static_cast<const T*>(work.values) + start;
    team.each([&](Lanes at) {
      Vec sum[Heads];
      unrolled<Heads>([&](int head) { sum[head] = sums.get(slot(head, at)) * lane_of(&rescale, head); });
      each_below<kLanes>(left, [&](int i) {
        const Vec value = load(values + i * width, at);
        unrolled<Heads>([&](int head) { sum[head] = sum[head] + value * lane_of(weights, i * Heads + head); });
      });
      unrolled<Heads>([&](int head) { sums.put(slot(head, at), sum[head]); });
    });
  }

  if (count == 0 || team.begin == team.end) return;
  const Vec totals = fold_every<Heads>(softmax.total, [&](Vec a, Vec b) { return a + b; });
  each_below<Heads>(Heads, [&](int head) {
    const Partials partials = partials_of(work, head_in_batch(head));
    team.each([&](Lanes at) { store(partials.sums + span * width, at, sums.get(slot(head, at))); });
    if (team.is_leader()) {
      partials.peaks[span] = lane_of(&softmax.peak, head);
      partials.totals[span] = lane_of(&totals, head);
    }
  });
}

// Combines the spans of one head, by rescaling each from its own peak to the highest of them.
template <typename T>
OPSBUILD_MATH void compute(const MergePass& pass, Row<T> head, Team team) {
  const Attention& work = pass.attention;
  const KeyRange visible = visible_keys(work, head.index / work.heads);
  const int64_t spans = divide_up(visible.end - visible.begin, span_length(work, visible));
  const Partials partials = partials_of(work, head.index);

  float peak = -FLT_MAX;
  for (int64_t span = 0; span < spans; ++span) peak = partials.peaks[span] > peak ? partials.peaks[span] : peak;

  T* const output = static_cast<T*>(work.output) + head.index * work.width;
  team.each([&](Lanes at) {
    Vec sum{};
    Vec total{};
    for (int64_t span = 0; span < spans; ++span) {
      const Vec rescale = exp2(broadcast(partials.peaks[span] - peak) * kLog2E);
      sum = sum + load(partials.sums + span * work.width, at) * rescale;
      total = total + rescale * partials.totals[span];
    }
    store(output, at, spans == 0 ? broadcast(output_without_keys(work, head.index / work.heads)) : sum / total);
  });
}

template <int Heads, typename T>
void attend_to_spans(const Attention& work, Executor executor) {
  const int64_t tiles = divide_up(work.heads / work.cache_heads, Heads);
  const int64_t rows = work.batch * work.cache_heads * work.spans.value() * tiles;
  const int64_t depth = work.capacity == 0 ? 1 : smaller(work.capacity, kShortestSpan);
  for_each_row<T>(SpanPass<Heads>{work, tiles}, whole_rows(rows, work.width, depth), executor);
}

template <typename T>
void attend(const Attention& work, Executor executor) {
  const int64_t heads = work.batch * work.heads;
  if (heads == 0 || work.width == 0) return;
  if (work.heads > work.cache_heads) {
    attend_to_spans<kHeadsPerTile, T>(work, executor);
  } else {
    attend_to_spans<1, T>(work, executor);
  }
  for_each_row<T>(MergePass{work}, whole_rows(heads, work.width, work.spans.value() + 1), executor);
}

template <typename Where>
void schedule(const Attention& work, Where executor) {
  with_element_type(work.dtype, [&](auto element) { attend<decltype(element)>(work, executor); });
}
