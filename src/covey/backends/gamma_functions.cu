// The twins of compiled/gamma_functions.py. Each gives a value, and its slope in log x.

// For x from 8 up: Stirling's remainder, and digamma(x) - log x.
__device__ inline Row stirling_series(double x) {
    double inverse = 1 / x, s = inverse * inverse;
    double of_log = 1.0 / 1260 + s * (-1.0 / 1680 + s * (1.0 / 1188 - s * (691.0 / 360360)));
    double of_slope = 1.0 / 252 + s * (-1.0 / 240 + s * (1.0 / 132 - s * (691.0 / 32760)));
    return {inverse * (1.0 / 12 + s * (-1.0 / 360 + s * of_log)),
            -inverse / 2 - s * (1.0 / 12 + s * (-1.0 / 120 + s * of_slope))};
}

__device__ inline Row stirling_remainder(double x, double log_x) {
    double inverse = 1 / (x + 8), product = 1, others = 0;
    for (int step = 1; step < 8; step++) {
        others = others * (1 - step * inverse) + product;
        product *= 1 - step * inverse;
    }
    double growth = x < 8 ? log(x + 8) - log_x : log1p(8 / x);
    Row series = stirling_series(x + 8);
    return {series.value + (x + 0.5) * growth - 8 - log(product),
            x * (growth + series.slope - inverse * others / product) - 0.5};
}

__device__ inline Row log_rising(double log_x, double count) {
    double floored = fmax(log_x, -600.0), x = exp(floored), product = 1, slope = 0;
    for (int step = 0; step < 8; step++) {
        product *= (x + step) / (x + count + step);
        slope += count / (x + count + step) * x / (x + step);
    }
    double low = x + 8, high = low + count, lesser = fmin(x, count);
    double large = fmax(x, count) + 8, small = lesser + 8;
    Row at_high = stirling_series(high), at_low = stirling_series(low);
    double value = (large - 0.5) * log1p(lesser / large) + lesser * log(high);
    value += log(product) - (small - 0.5) * log(small) + at_high.value - at_low.value;
    slope += x * (log1p(count / low) + at_high.slope - at_low.slope);
    return {value + (count > 0 ? log_x - floored : 0), slope};
}
