/* Multiplies two matrices with the kernel that multiply.tbas exports.
 *
 *   main [M K N [FILE]]    prints the time of a call, and writes the product's bytes to FILE
 */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "multiply.h"

#ifdef ON_GPU
#include <cuda_runtime_api.h>
static const DLDevice device = {kDLCUDA, 0};
#else
static const DLDevice device = {kDLCPU, 0};
#endif

static void stop(const char *cause) {
  fprintf(stderr, "%s\n", cause);
  exit(1);
}

static size_t bytes(const int64_t *shape) { return (size_t)(shape[0] * shape[1]) * sizeof(float); }

/* Row-major F32, on the device. */
static DLTensor matrix(int64_t *shape) {
  float *data = malloc(bytes(shape) + 1);
  if (!data) stop("out of memory");
  for (int64_t i = 0; i < shape[0] * shape[1]; i++) data[i] = (float)(i % 101 - 50) / 7;
#ifdef ON_GPU
  float *host = data;
  if (cudaMalloc((void **)&data, bytes(shape))) stop("no GPU, or no room on it");
  cudaMemcpy(data, host, bytes(shape), cudaMemcpyHostToDevice);
  free(host);
#endif
  return (DLTensor){.data = data, .device = device, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
}

static double seconds(void) {
  struct timespec now;
#ifdef ON_GPU
  cudaDeviceSynchronize();
#endif
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void save(const DLTensor *product, const char *path) {
  void *data = product->data;
#ifdef ON_GPU
  data = malloc(bytes(product->shape) + 1);
  cudaMemcpy(data, product->data, bytes(product->shape), cudaMemcpyDeviceToHost);
#endif
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(data, 1, bytes(product->shape), file) < bytes(product->shape) || fclose(file))
    stop("cannot write the file");
}

int main(int count, char **words) {
  int64_t m = 1000, k = 512, n = 768;
  if (count > 3) m = atoll(words[1]), k = atoll(words[2]), n = atoll(words[3]);
  int64_t shapes[3][2] = {{m, k}, {k, n}, {m, n}};
  DLTensor a = matrix(shapes[0]), b = matrix(shapes[1]), c = matrix(shapes[2]);

  double best = 1e9;
  for (int round = 0; round < 5; round++) {
    double start = seconds();
    for (int call = 0; call < 4; call++)
      if (multiply(&a, &b, &c, NULL)) stop(multiply_error());
    double each = (seconds() - start) / 4;
    if (each < best) best = each;
  }
  printf("%.6f ms a call\n", best * 1e3);
  if (count > 4) save(&c, words[4]);
  return 0;
}
