// The CPU's load_codes() and store_codes(), which move the packed 8-bit or 4-bit integers of a quantized tensor.
// common/backend_contract.hpp gives the format. The baseline and AVX2 backends each include this file once.

// The codes of one Vec are handled as 32-bit words, with kInWord codes in each. WordOfLane and LaneOfWord are shuffle
// patterns: the first copies to each lane the word that holds its code, and the second gathers the finished words.
// offsets() gives the bit at which each lane's code starts in its word.
template <int CodeBits>
struct Packing {
  static constexpr int kInWord = 32 / CodeBits < kLanes ? 32 / CodeBits : kLanes;

  struct WordOfLane {
    static constexpr int of(int lane) { return lane / kInWord; }
  };
  struct LaneOfWord {
    static constexpr int of(int word) { return word * kInWord % kLanes; }
  };

  template <int... Lane>
  OPSBUILD_MATH static Bits offsets(std::integer_sequence<int, Lane...> /*lanes*/) {
    return Bits{(Lane % kInWord * CodeBits)...};
  }
};

template <int CodeBits>
OPSBUILD_MATH Vec load_codes(const uint8_t* bytes, Lanes at) {
  using Layout = Packing<CodeBits>;
  const uint8_t* const source = bytes + (at.index >> (CodeBits == 4 ? 1 : 0));
  Bits words;
  if (at.count == kLanes) {
    uint64_t halves[2] = {};
    std::memcpy(halves, source, kLanes * CodeBits / 8);
    words = Bits(Longs{halves[0], halves[1]});
  } else {
    words = read_part<Bits>(source, at.count * CodeBits / 8);
  }
  const Bits spread = shuffle<typename Layout::WordOfLane>(words, words, kEachLane);
  const Ints at_top = Ints(spread << (32 - CodeBits - Layout::offsets(kEachLane)));
  return __builtin_convertvector(at_top >> (32 - CodeBits), Vec);
}

// Rounds to nearest, ties to even. Every rounded lane must fit in a code.
template <int CodeBits>
OPSBUILD_MATH void store_codes(uint8_t* bytes, Lanes at, Vec x) {
  using Layout = Packing<CodeBits>;
  const Bits codes = Bits(x + kRounder) & ((1U << CodeBits) - 1);
  const Bits merged =
      fold_groups<Layout::kInWord / 2>(codes << Layout::offsets(kEachLane), [&](Bits a, Bits b) { return a | b; });
  const Bits words = shuffle<typename Layout::LaneOfWord>(merged, merged, kEachLane);
  uint8_t* const target = bytes + (at.index >> (CodeBits == 4 ? 1 : 0));
  if (at.count != kLanes) return write_part(target, at.count * CodeBits / 8, words);
  std::memcpy(target, &words, kLanes * CodeBits / 8);
}
