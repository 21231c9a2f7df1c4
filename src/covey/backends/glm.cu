// The GLM likelihood and its gradient for many particles, in float64.
//
// Compiled for one ROW likelihood and one WIDTH of design. A thread takes one particle and one chunk
// of rows, and writes its own partial sums. Neighbouring threads take neighbouring particles, so a
// row is fetched once for a whole block. Threads never talk, so the source also runs on a host.

struct Row { double value, slope; };

// The family's own source follows this one, and defines it.
__device__ inline Row ROW(double eta, double first, double second);

// `coefficients` is (WIDTH, particles), `values` is (chunks, particles), and `gradients` is
// (chunks, WIDTH, particles). A thread keeps its coefficients and gradient in registers.
template <bool with_gradient>
__device__ inline void fused(
    const double* __restrict__ design, const double* __restrict__ shift,
    const double* __restrict__ first, const double* __restrict__ second,
    const double* __restrict__ coefficients, double* values, double* gradients,
    long long rows, long long chunk_rows, long long particles
) {
    long long particle = (long long)blockIdx.y * blockDim.x + threadIdx.x, chunk = blockIdx.x;
    if (particle >= particles) return;
    double own[WIDTH], gradient[WIDTH], total = 0;
#pragma unroll
    for (int column = 0; column < WIDTH; column++) {
        own[column] = coefficients[column * particles + particle];
        gradient[column] = 0;
    }
    for (long long at = chunk * chunk_rows; at < rows && at < (chunk + 1) * chunk_rows; at++) {
        const double* entries = design + at * WIDTH;
        double eta = shift[at];
#pragma unroll
        for (int column = 0; column < WIDTH; column++) eta += entries[column] * own[column];
        Row row = ROW(eta, first[at], second[at]);
        total += row.value;
        if (with_gradient) {
#pragma unroll
            for (int column = 0; column < WIDTH; column++)
                gradient[column] += entries[column] * row.slope;
        }
    }
    values[chunk * particles + particle] = total;
    if (with_gradient) {
#pragma unroll
        for (int column = 0; column < WIDTH; column++)
            gradients[(chunk * WIDTH + column) * particles + particle] = gradient[column];
    }
}

#define ARGUMENTS                                                                               \
    const double* design, const double* shift, const double* first, const double* second,       \
    const double* coefficients, double* values, double* gradients,                              \
    long long rows, long long chunk_rows, long long particles
#define PASSED \
    design, shift, first, second, coefficients, values, gradients, rows, chunk_rows, particles

extern "C" __global__ void fused_values(ARGUMENTS) { fused<false>(PASSED); }

extern "C" __global__ void fused_gradients(ARGUMENTS) { fused<true>(PASSED); }

// For designs too wide for registers: `eta` (rows, particles) comes from a matrix product, and
// is overwritten with the slopes.
extern "C" __global__ void from_predictors(
    double* eta, const double* shift, const double* first, const double* second, double* values,
    long long rows, long long chunk_rows, long long particles
) {
    long long particle = (long long)blockIdx.y * blockDim.x + threadIdx.x, chunk = blockIdx.x;
    if (particle >= particles) return;
    double total = 0;
    for (long long at = chunk * chunk_rows; at < rows && at < (chunk + 1) * chunk_rows; at++) {
        Row row = ROW(eta[at * particles + particle] + shift[at], first[at], second[at]);
        total += row.value;
        eta[at * particles + particle] = row.slope;
    }
    values[chunk * particles + particle] = total;
}
