// The operators of attention: rotary embedding, the softmax of a matrix of scores, and one token over a cache.
#include "kernels/attention/attention.hpp"

#include <algorithm>

#include "ops/transformer_inference/row_operands.hpp"

namespace opsbuild {
namespace {

// Works out which row of `table` belongs to each row of `input`. Throws unless all axes of `table` but the last
// broadcast to those of `input`.
Broadcast broadcast_of(const Operand& table, const Operand& input) {
  if (table.axes > input.axes) fail_on_shape(table, "have no more axes than", input);
  Broadcast broadcast{};
  int64_t period = 1;
  int64_t stride = 1;
  for (int64_t from_end = 2; from_end <= table.axes; ++from_end) {
    const int64_t size = table.shape[table.axes - from_end];
    const int64_t input_size = input.shape[input.axes - from_end];
    if (size != 1 && size != input_size) fail_on_shape(table, "broadcast to", input);
    if (size > 1) {
      Broadcast::Run* const last = broadcast.count == 0 ? nullptr : &broadcast.runs[broadcast.count - 1];
      if (last != nullptr && last->period.value() * last->size.value() == period) {
        last->size = Divisor(last->size.value() * size);
      } else {
        if (broadcast.count == Broadcast::kMaxRuns) fail_on_shape(table, "skip fewer separate axes of", input);
        broadcast.runs[broadcast.count++] = {Divisor(period), Divisor(size), stride};
      }
    }
    period *= input_size;
    stride *= size;
  }
  return broadcast;
}

Tensor rotary(const Tensor& x, const Tensor& cos, const Tensor& sin, bool interleaved) {
  const Operand input = describe_rows(x, "x");
  require_even_width(input);
  const Operand cosines = describe_beside(cos, "cos", input);
  const Operand sines = describe_beside(sin, "sin", input);
  require_even_width(cosines);
  if (width_of(cosines) > width_of(input))
    fail_on_shape(cosines, "have the last axis of, or a shorter one than,", input);
  require_same_shape(sines, cosines);
  return map_rows(x, input,
                  Rotary{{}, cosines.data, sines.data, broadcast_of(cosines, input), width_of(cosines), interleaved});
}

Tensor softmax(const Tensor& scores, double scale, bool causal, const MaybeTensor& mask,
               const MaybeTensor& alibi_slopes, int64_t window) {
  const Operand input = describe_rows(scores, "scores");
  if (causal && (input.axes < 2 || (input.size > 0 && input.shape[input.axes - 2] > width_of(input)))) {
    fail("scores has shape %s; a causal softmax needs [..., queries, keys], with no more queries than keys",
         input.shape_text().c_str());
  }
  Softmax work{};
  work.scale = require_finite("scale", scale);
  work.queries = Divisor(input.axes < 2 ? 1 : input.shape[input.axes - 2]);
  work.causal = causal;
  work.window = std::min(require_window(window), width_of(input));
  if (window > 0 && !causal) fail("window is %lld; only a causal softmax can have one", static_cast<long long>(window));
  if (mask) {
    const Operand addend = describe_beside(*mask, "mask", input);
    if (width_of(addend) != width_of(input)) fail_on_shape(addend, "have the last axis of", input);
    work.mask = addend.data;
    work.mask_rows = broadcast_of(addend, input);
  }
  work.slopes = head_slopes(alibi_slopes, input, input.axes - 3);
  if (alibi_slopes) work.heads = Divisor(input.shape[input.axes - 3]);
  return map_rows(scores, input, work);
}

void require_cache_of(const Operand& cache, const Operand& query) {
  if (query.axes != 3 || width_of(query) > kMaxHeadWidth) {
    fail("query has shape %s; it must be [batch, heads, width], with a width of at most %d", query.shape_text().c_str(),
         static_cast<int>(kMaxHeadWidth));
  }
  if (cache.axes != 4 || cache.shape[0] != query.shape[0] || width_of(cache) != width_of(query)) {
    fail_on_shape(cache, "be [batch, heads, capacity, width], with the batch and width of", query);
  }
  if (cache.shape[1] == 0 ? query.shape[1] != 0 : query.shape[1] % cache.shape[1] != 0) {
    fail_on_shape(cache, "have a number of heads that divides that of", query);
  }
}

// Returns an upper bound on the sequences' lengths. On the CPU it checks them and returns the longest. On a GPU they
// cannot be read without waiting for the stream, so it returns the capacity.
int64_t longest_possible(const Operand& lengths, int64_t capacity) {
  if (!can_read_values(lengths.device)) return capacity;
  int64_t longest = 0;
  for (int64_t i = 0; i < lengths.size; ++i) {
    const int64_t length = reinterpret_cast<const int64_t*>(lengths.data)[i];
    if (length < 0 || length > capacity) {
      fail("lengths[%lld] is %lld; it must be from 0 to the cache's capacity, %lld", static_cast<long long>(i),
           static_cast<long long>(length), static_cast<long long>(capacity));
    }
    longest = std::max(longest, length);
  }
  return longest;
}

Tensor decode_attention(const Tensor& query, const Tensor& key_cache, const Tensor& value_cache, const Tensor& lengths,
                        double scale, const MaybeTensor& alibi_slopes, int64_t window) {
  const Operand input = describe_rows(query, "query");
  const Operand keys = describe_beside(key_cache, "key_cache", input);
  const Operand values = describe_beside(value_cache, "value_cache", input);
  require_cache_of(keys, input);
  require_same_shape(values, keys);
  const Operand counts = describe_array(lengths, "lengths");
  require_same_device(counts, input);
  require_dtype(counts, "Long");
  if (counts.axes != 1 || counts.size != input.shape[0]) {
    fail_on_shape(counts, "be a vector with one number for each sequence of", input);
  }

  Attention work{};
  work.query = input.data;
  work.keys = keys.data;
  work.values = values.data;
  work.lengths = reinterpret_cast<const int64_t*>(counts.data);
  work.slopes = head_slopes(alibi_slopes, input, 1);
  work.batch = input.shape[0];
  work.heads = input.shape[1];
  work.cache_heads = keys.shape[1];
  work.capacity = keys.shape[2];
  work.width = width_of(input);
  work.window = require_window(window);
  const int64_t longest = longest_possible(counts, work.capacity);
  const Processor processor = can_read_values(input.device) ? Processor::kCpu : Processor::kGpu;
  work.spans = spans_for(work, window > 0 ? std::min(window, longest) : longest, processor);
  work.scale = require_finite("scale", scale);
  work.dtype = require_floating(input);

  Tensor output = torch_api::new_empty(query, query.sizes());
  // Freeing this while the GPU still works is safe: torch reuses it only for later work on the same stream.
  const Tensor scratch = torch_api::new_floats(input.device, attention_scratch_size(work));
  work.output = writable(output);
  work.scratch = static_cast<float*>(writable(scratch));
  run_on(input.device, work);
  return output;
}

}  // namespace

OPSBUILD_FORWARD_OPERATOR(rotary, "(Tensor x, Tensor cos, Tensor sin, bool interleaved=False) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(softmax,
                          "(Tensor scores, float scale, bool causal, Tensor? mask=None, Tensor? alibi_slopes=None, "
                          "int window=0) -> Tensor")
OPSBUILD_FORWARD_OPERATOR(decode_attention,
                          "(Tensor query, Tensor key_cache, Tensor value_cache, Tensor lengths, float scale, "
                          "Tensor? alibi_slopes=None, int window=0) -> Tensor")

}  // namespace opsbuild
