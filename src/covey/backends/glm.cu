// The GLM likelihood and its gradient for many particles, in float64.
//
// Compiled for one ROW likelihood and one WIDTH of design. A thread takes one particle and one
// chunk of rows, and writes its own partial sums. Neighbouring threads take neighbouring particles,
// so a row is fetched once for a whole block. Threads never talk, so it also runs on a host.

#define SIZE (WIDTH + EXTRAS)

// A row's log likelihood, and its slopes in eta and in each of the family's EXTRAS.
struct Row { double value, slope, extra_slopes[EXTRAS ? EXTRAS : 1]; };

// FAMILY

struct Response { double shift, first, second, weight; };

__device__ inline Row weighted_row(double eta, Response given, const double* extras) {
    Row row = ROW(eta, given.first, given.second, extras);
    row.value *= given.weight;
    row.slope *= given.weight;
    for (int extra = 0; extra < EXTRAS; extra++) row.extra_slopes[extra] *= given.weight;
    return row;
}

// `coefficients` is (SIZE, particles), `values` is (chunks, particles), and `gradients` is
// (chunks, SIZE, particles). A thread keeps its coefficients and gradient in registers.
template <bool with_gradient>
__device__ inline void fused(
    const double* __restrict__ design, const Response* __restrict__ response,
    const double* __restrict__ coefficients, double* values, double* gradients,
    long long rows, long long chunk_rows, long long particles
) {
    long long particle = (long long)blockIdx.y * blockDim.x + threadIdx.x, chunk = blockIdx.x;
    if (particle >= particles) return;
    double own[SIZE], gradient[SIZE], total = 0;
#pragma unroll
    for (int column = 0; column < SIZE; column++) {
        own[column] = coefficients[column * particles + particle];
        gradient[column] = 0;
    }
    for (long long at = chunk * chunk_rows; at < rows && at < (chunk + 1) * chunk_rows; at++) {
        const double* entries = design + at * WIDTH;
        double eta = response[at].shift;
#pragma unroll
        for (int column = 0; column < WIDTH; column++) eta += entries[column] * own[column];
        Row row = weighted_row(eta, response[at], own + WIDTH);
        total += row.value;
        if (with_gradient) {
#pragma unroll
            for (int column = 0; column < WIDTH; column++)
                gradient[column] += entries[column] * row.slope;
#pragma unroll
            for (int extra = 0; extra < EXTRAS; extra++)
                gradient[WIDTH + extra] += row.extra_slopes[extra];
        }
    }
    values[chunk * particles + particle] = total;
    if (with_gradient) {
#pragma unroll
        for (int column = 0; column < SIZE; column++)
            gradients[(chunk * SIZE + column) * particles + particle] = gradient[column];
    }
}

#define ARGUMENTS                                                                               \
    const double* design, const Response* response,                                             \
    const double* coefficients, double* values, double* gradients,                              \
    long long rows, long long chunk_rows, long long particles
#define PASSED design, response, coefficients, values, gradients, rows, chunk_rows, particles

extern "C" __global__ void fused_values(ARGUMENTS) { fused<false>(PASSED); }

extern "C" __global__ void fused_gradients(ARGUMENTS) { fused<true>(PASSED); }

// For designs too wide for registers: `eta` (rows, particles) comes from a matrix product, and
// is overwritten with the slopes.
extern "C" __global__ void from_predictors(
    double* eta, const Response* response,
    const double* extras, double* values, double* extra_slopes,
    long long rows, long long chunk_rows, long long particles
) {
    long long particle = (long long)blockIdx.y * blockDim.x + threadIdx.x, chunk = blockIdx.x;
    if (particle >= particles) return;
    double own[ALL_EXTRAS + 1], gradient[ALL_EXTRAS + 1] = {}, total = 0;
    for (int extra = 0; extra < ALL_EXTRAS; extra++) own[extra] = extras[extra * particles + particle];
    for (long long at = chunk * chunk_rows; at < rows && at < (chunk + 1) * chunk_rows; at++) {
        // Where a row takes only some of the extras, its first number says which.
        int begin = ALL_EXTRAS > EXTRAS ? ALL_EXTRAS + (int)response[at].first : 0;
        double predictor = eta[at * particles + particle] + response[at].shift;
        Row row = weighted_row(predictor, response[at], own + begin);
        total += row.value;
        eta[at * particles + particle] = row.slope;
        for (int extra = 0; extra < EXTRAS; extra++) gradient[begin + extra] += row.extra_slopes[extra];
    }
    for (int extra = 0; extra < ALL_EXTRAS; extra++)
        extra_slopes[(chunk * ALL_EXTRAS + extra) * particles + particle] = gradient[extra];
    values[chunk * particles + particle] = total;
}
