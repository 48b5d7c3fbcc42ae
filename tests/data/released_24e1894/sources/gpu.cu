__global__ void fill(float* x) {
  x[threadIdx.x] = 1;
}

void launch(float* x) {
  fill<<<1, 1>>>(x);
}
