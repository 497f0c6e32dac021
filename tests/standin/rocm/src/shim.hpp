// What printed HIP takes from the compiler, for g++. `LAUNCHER` follows the kernel.

// Not checked: the shim's own accesses are no part of the kernel.
#define SHIM __attribute__((no_sanitize("thread"), noinline))
#define EXPORT extern "C" __attribute__((visibility("default")))

// Mirrors `Thread` and `Meeting` in block.rs.
struct Thread {
  unsigned thread, block;
  void (*access)(Thread*, void* address, unsigned long bytes, bool writes);
  void (*meet)(Thread*, unsigned meeting, void* site, unsigned (*words)[8]);
};
enum Meeting { BARRIER, SHUFFLE, MFMA_F16, MFMA_BF16, WMMA_F16, WMMA_BF16, MFMA_I8, MFMA_I8_K32, WMMA_I8, MFMA_F32 };
static Thread* current;

// Waits for other threads. The first row of `words` comes back as the result.
SHIM static void meet(Meeting meeting, void* site, unsigned (*words)[8]) {
  Thread* self = current;
  self->meet(self, meeting, site, words);
  current = self;
}

// -fsanitize=thread calls these before each access. Its own library is left out.
#define HOOK extern "C" SHIM void
#define HOOKS(N) \
  HOOK __tsan_read##N(void* address) { current->access(current, address, N, false); } \
  HOOK __tsan_write##N(void* address) { current->access(current, address, N, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK __tsan_read_range(void* address, unsigned long bytes) { current->access(current, address, bytes, false); }
HOOK __tsan_write_range(void* address, unsigned long bytes) { current->access(current, address, bytes, true); }
HOOK __tsan_init() {}

struct Index { unsigned x; };
SHIM static Index thread_index() { return {current->thread}; }
SHIM static Index block_index() { return {current->block}; }
#define threadIdx thread_index()
#define blockIdx block_index()
#define __global__
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("shared")))
extern char __start_shared[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared[] __attribute__((weak, visibility("hidden")));

SHIM static void __syncthreads() {
  unsigned words[3][8] = {};
  meet(BARRIER, __builtin_return_address(0), words);
}

SHIM static int __shfl_xor(int value, int mask, int width) {
  unsigned words[3][8] = {{(unsigned)value, (unsigned)mask, (unsigned)width}};
  meet(SHUFFLE, __builtin_return_address(0), words);
  return words[0][0];
}

template <class T, int N> using Vector __attribute__((vector_size(sizeof(T) * N))) = T;

// Only signed bytes without clamping are imitated.
SHIM static int dot4(bool a_is_signed, int a, bool b_is_signed, int b, int sum, bool clamps) {
  if (!a_is_signed || !b_is_signed || clamps) __builtin_trap();
  for (int bit = 0; bit < 32; bit += 8) sum = (unsigned)sum + (signed char)(a >> bit) * (signed char)(b >> bit);
  return sum;
}
#ifdef HAS_MIXED_SIGN_DOT
#define __builtin_amdgcn_sudot4 dot4
#else
#define __builtin_amdgcn_sdot4(a, b, sum, clamps) dot4(true, a, true, b, sum, clamps)
#endif

template <Meeting M, class Operand, class Accumulators> SHIM static Accumulators multiply(Operand a, Operand b, Accumulators c) {
  unsigned words[3][8] = {};
  __builtin_memcpy(words[0], &a, sizeof a);
  __builtin_memcpy(words[1], &b, sizeof b);
  __builtin_memcpy(words[2], &c, sizeof c);
  meet(M, __builtin_return_address(0), words);
  __builtin_memcpy(&c, words[0], sizeof c);
  return c;
}

#ifdef HAS_MFMA
#define __builtin_amdgcn_mfma_f32_16x16x4f32 mfma<MFMA_F32, float, float>
#define __builtin_amdgcn_mfma_f32_16x16x16f16 mfma<MFMA_F16, Vector<_Float16, 4>, float>
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k mfma<MFMA_BF16, Vector<short, 4>, float>
#define __builtin_amdgcn_mfma_i32_16x16x16i8 mfma<MFMA_I8, int, int>
#define __builtin_amdgcn_mfma_i32_16x16x32_i8 mfma<MFMA_I8_K32, long, int>
// The modifiers that broadcast between lanes are not imitated.
template <Meeting M, class Operand, class T>
SHIM static Vector<T, 4> mfma(Operand a, Operand b, Vector<T, 4> c, int cbsz, int abid, int blgp) {
  if (cbsz | abid | blgp) __builtin_trap();
  return multiply<M>(a, b, c);
}
#endif
#ifdef HAS_WMMA
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 multiply<WMMA_F16, Vector<_Float16, 16>, Vector<float, 8>>
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 multiply<WMMA_BF16, Vector<short, 16>, Vector<float, 8>>
SHIM static Vector<int, 8> __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(
    bool a_is_signed, Vector<int, 4> a, bool b_is_signed, Vector<int, 4> b, Vector<int, 8> c, bool clamps) {
  if (!a_is_signed || !b_is_signed || clamps) __builtin_trap();
  return multiply<WMMA_I8>(a, b, c);
}
#endif

// Within braces, arguments are evaluated in order.
template <class... P> struct Launch {
  Launch(void (*kernel)(P...), P... values) { kernel(values...); }
};
template <class... P> SHIM static void launch(void (*kernel)(P...), const unsigned long* values) {
  Launch<P...>{kernel, (P)*values++...};
}
template <class... P> SHIM static const char* sizes(void (*)(P...)) {
  static const char bytes[] = {sizeof(P)..., 0};
  return bytes;
}

// Mirrors `Description` in module.rs.
struct Description {
  void (*run)(Thread*, const unsigned long* parameters);
  const char *parameter_sizes, *gfx;
  char *shared_start, *shared_end;
  unsigned wave, max_threads;
};
#define LAUNCHER(gfx, wave, max_threads) \
  SHIM static void run(Thread* thread, const unsigned long* parameters) { \
    current = thread; \
    launch(weft_main, parameters); \
  } \
  EXPORT SHIM Description describe() { \
    return {run, sizes(weft_main), gfx, __start_shared, __stop_shared, wave, max_threads}; \
  }
