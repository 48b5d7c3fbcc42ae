// Moves the first bytes of a register, for instruction sets that cannot mask single bytes. Out of line, because only
// the last vector of a row needs it. Included once per such instruction set.

template <typename Register>
__attribute__((noinline)) Register read_part(const void* source, size_t bytes) {
  Register raw{};
  std::memcpy(&raw, source, bytes);
  return raw;
}

template <typename Register>
__attribute__((noinline)) void write_part(void* target, size_t bytes, Register raw) {
  std::memcpy(target, &raw, bytes);
}
