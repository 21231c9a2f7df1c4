// The GLM likelihood and its gradient for many particles, in float64.
//
// Compiled for one KIND of row and one WIDTH of design. A thread takes one particle and one chunk
// of rows, and writes its own partial sums. Neighbouring threads take neighbouring particles, so a
// row is fetched once for a whole block. Threads never talk, so the source also runs on a host.

enum Kind {
    logit_binary, logit_counts, probit_binary, probit_counts, poisson_log, gamma_log,
    gaussian_identity, gaussian_log, gaussian_inverse
};

struct Row { double value, slope; };

// The log probability of a success, and its slope, at a given margin.
__device__ inline Row success(double margin, bool is_logit) {
    if (is_logit) {
        double odds = exp(-fabs(margin));
        return {(margin < 0 ? margin : 0) - log1p(odds), (margin < 0 ? 1 : odds) / (1 + odds)};
    }
    double scaled = erfcx(fabs(margin) * 0.70710678118654752) / 2, log_bell = -margin * margin / 2;
    if (margin < 0) return {log_bell + log(scaled), 0.39894228040143268 / scaled};
    double bell = exp(log_bell);
    return {log1p(-bell * scaled), 0.39894228040143268 * bell / (1 - bell * scaled)};
}

// The same conventions as compiled/rows.py.
__device__ inline Row row_likelihood(double eta, double first, double second) {
    const bool is_logit = KIND == logit_binary || KIND == logit_counts;
    if (KIND == logit_binary || KIND == probit_binary) {
        Row row = success(first * eta, is_logit);
        return {row.value, first * row.slope};
    }
    if (KIND == logit_counts || KIND == probit_counts) {
        Row up = success(eta, is_logit), down = success(-eta, is_logit);
        return {first * up.value + second * down.value, first * up.slope - second * down.slope};
    }
    if (KIND == poisson_log) {
        double excess = second * expm1(eta);
        return {first * eta - excess, (first - second) - excess};
    }
    if (KIND == gamma_log) {
        double excess = expm1(-eta);
        return {-eta - excess, excess};
    }
    if (KIND == gaussian_identity) return {-eta * eta / 2, -eta};
    double mean = KIND == gaussian_log ? exp(eta) : 1 / eta, residual = first - mean;
    return {-residual * residual / 2, residual * (KIND == gaussian_log ? mean : -mean * mean)};
}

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
        Row row = row_likelihood(eta, first[at], second[at]);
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
        Row row = row_likelihood(eta[at * particles + particle] + shift[at], first[at], second[at]);
        total += row.value;
        eta[at * particles + particle] = row.slope;
    }
    values[chunk * particles + particle] = total;
}
