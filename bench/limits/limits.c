// The machine's limits, in loops that share nothing with the product. Each line of input is answered with a turn's seconds.
//
//   limits stream N   AdamW's traffic for N weights: it reads four arrays, and writes three of them
//   limits fma N      N floating-point operations, in registers
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
typedef float vector __attribute__((vector_size(4 * LANES)));

enum { HUGE_PAGE = 2 << 20, AHEAD = 256 / LANES, CHAINS = 12, PIECES = 1024 };

static vector *array(long vectors) {
  size_t size = (vectors * sizeof(vector) / HUGE_PAGE + 1) * HUGE_PAGE;
  vector *a = aligned_alloc(HUGE_PAGE, size);
  madvise(a, size, MADV_HUGEPAGE);
  return memset(a, 0, size);
}

static void stream(long vectors, vector *w, const vector *g, vector *m, vector *v) {
#pragma omp parallel for schedule(dynamic, vectors / PIECES + 1)
  for (long i = 0; i < vectors; i++) {
    __builtin_prefetch(w + i + AHEAD), __builtin_prefetch(g + i + AHEAD);
    __builtin_prefetch(m + i + AHEAD), __builtin_prefetch(v + i + AHEAD);
    w[i] += g[i], m[i] += g[i], v[i] += g[i];
  }
}

static volatile vector unknown = {0.5f}, kept;  // so that the compiler leaves the work in

// There are enough chains to hide the latency of each.
static void multiplyAdd(long operations) {
#pragma omp parallel for schedule(dynamic)
  for (int piece = 0; piece < PIECES; piece++) {
    vector factor = unknown, sums[CHAINS];
    for (int c = 0; c < CHAINS; c++) sums[c] = unknown;
    for (long i = operations / (2 * LANES * CHAINS * PIECES); i > 0; i--) {
      for (int c = 0; c < CHAINS; c++) sums[c] = sums[c] * factor + factor;
    }
    for (int c = 0; c < CHAINS; c++) kept = sums[c];
  }
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  long n = atol(argv[2]), vectors = strcmp(argv[1], "stream") == 0 ? n / LANES : 0;
  vector *w = array(vectors), *g = array(vectors), *m = array(vectors), *v = array(vectors);
  while (getchar() != EOF) {
    double start = omp_get_wtime();
    vectors ? stream(vectors, w, g, m, v) : multiplyAdd(n);
    printf("{\"seconds\": %g}\n", omp_get_wtime() - start);
    fflush(stdout);
  }
}
