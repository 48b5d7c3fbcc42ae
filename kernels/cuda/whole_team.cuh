// The loads, stores, Team and Memo of a backend for whole vectors. whole.cuh includes this file once for each kHeld.
//
// A thread that holds vectors runs the body of each() for all kHeld of them, with no branch. One that lies past the end
// of the range gets a count of 0. It is not written, and the array's first vector is read in its place.

using namespace gpu;

using Index = int32_t;
using Lanes = LanesOf<Index>;

// An unsigned index takes fewer instructions to add to a pointer.
OPSBUILD_MATH uint32_t index_to_write(Lanes at) {
  return static_cast<uint32_t>(at.index);
}

OPSBUILD_MATH uint32_t index_to_read(Lanes at) {
  return at.count > 0 ? index_to_write(at) : 0;
}

template <typename Vector>
OPSBUILD_MATH Vector read_vector(const void* source) {
  Vector words;
  read<(kHeld > 0 ? Memory::kReadOnly : Memory::kMayChange)>(source, words);
  return words;
}

template <typename T>
OPSBUILD_MATH Vec load(const T* array, Lanes at) {
  return unpack<T>(read_vector<Elements<T>>(array + index_to_read(at)));
}

// This load stays behind earlier stores, so a thread needs registers for only one vector of such arrays at a time.
template <typename T>
OPSBUILD_MATH Vec load_cached(const T* array, Lanes at) {
  Elements<T> words;
  read(array + index_to_read(at), words);
  return unpack<T>(words);
}

// A null addend counts as -0, which changes no number. So there is no branch between a thread's loads.
template <typename T>
OPSBUILD_MATH Vec plus(Vec x, const T* addend, Lanes at) {
  Elements<T> words;
  unrolled<sizeof words / sizeof(uint32_t)>([&](int i) { words.word[i] = sizeof(T) == 4 ? 0x80000000U : 0x80008000U; });
  read_if<Memory::kReadOnly>(addend != nullptr, addend + index_to_read(at), words);
  return x + unpack<T>(words);
}

template <typename T>
OPSBUILD_MATH void store(T* array, Lanes at, Vec x) {
  write_if(at.count > 0, array + index_to_write(at), pack<T>(x));
}

template <int CodeBits>
OPSBUILD_MATH Vec load_codes(const uint8_t* bytes, Lanes at) {
  return unpack_codes<CodeBits>(read_vector<Codes<CodeBits>>(bytes + (index_to_read(at) >> (8 / CodeBits - 1))));
}

template <int CodeBits>
OPSBUILD_MATH void store_codes(uint8_t* bytes, Lanes at, Vec x) {
  write_if(at.count > 0, bytes + (index_to_write(at) >> (8 / CodeBits - 1)), pack_codes<CodeBits>(x));
}

// One thread's running sum. A thread has at most a few dozen terms, so a single number is accurate enough.
struct Sum {
  float so_far = 0;

  OPSBUILD_MATH void add(Vec x, Lanes at) {
    float with_x = so_far;
    unrolled<kLanes>([&](int i) { with_x += x.lane[i]; });
    so_far = at.count > 0 ? with_x : so_far;
  }
  OPSBUILD_MATH float total() const { return so_far; }
};

// The largest magnitude that one thread has seen. It keeps the thread's vectors as they lie in memory, which for 16-bit
// elements takes half the registers of a Memo.
template <typename T>
struct Magnitude {
  const T* array;
  float largest = 0;
  Elements<T> kept[kHeld > 0 ? kHeld : 1]{};

  OPSBUILD_MATH void add(Lanes at) {
    kept[at.slot] = read_vector<Elements<T>>(array + index_to_read(at));
    largest = larger_magnitude<T>(largest, kept[at.slot]);
  }

  OPSBUILD_MATH Vec values(Lanes at) const { return kHeld > 0 ? unpack<T>(kept[at.slot]) : load(array, at); }
};

// The threads that share the positions [begin, end), which are at most kHeld * size vectors unless kHeld is 0.
struct Team : Workers {
  static constexpr int kVectorsEach = kHeld > 0 ? kHeld : 1;

  Index begin;
  Index end;

  template <typename Body>
  OPSBUILD_MATH void each(Body body) const {
    const Index first = begin + kLanes * rank;
    if constexpr (kHeld > 0) {
      unrolled<kVectorsEach>([&](int slot) {
        const Index index = first + slot * kLanes * size;
        body(Lanes{index, index < end ? kLanes : 0, slot});
      });
    } else {
      OPSBUILD_DO_NOT_UNROLL
      for (Index index = first; index < end; index += kLanes * size) body(Lanes{index, kLanes});
    }
  }

  template <typename Body>
  OPSBUILD_MATH void each_briefly(Body body) const {
    each(body);
  }

  template <typename Start, typename Finish>
  OPSBUILD_MATH void each_staged(Start start, Finish finish) const {
    each([&](Lanes at) { finish(at, start(at)); });
  }

  // Return the same threads on the positions [first, limit), or on [0, limit). An idle team stays idle.
  OPSBUILD_MATH Team within(Index first, Index limit) const {
    return {{size, rank}, first, begin < end ? limit : first};
  }
  OPSBUILD_MATH Team over(Index limit) const { return within(0, limit); }
};

constexpr int64_t kMemoCapacity = int64_t{kLanes} * Team::kVectorsEach * kMaxThreads;
constexpr bool kRowInRegisters = kHeld > 0;

// Keeps all of a thread's vectors in registers. In `looped` it keeps nothing.
class Memo {
 public:
  OPSBUILD_MATH explicit Memo(Team /*team*/) {}

  OPSBUILD_MATH Vec put(Lanes at, Vec x) { return values_[at.slot] = x; }
  OPSBUILD_MATH Vec get(Lanes at) const { return values_[at.slot]; }

  template <typename Again>
  OPSBUILD_MATH Vec get(Lanes at, const Again& recompute) const {
    return kHeld > 0 ? get(at) : recompute(at);
  }

 private:
  Vec values_[Team::kVectorsEach]{};
};
