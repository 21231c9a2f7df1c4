__device__ inline Row student_t_identity(double gap, double, double, double log_sigma2, double log_nu) {
    double nu = exp(log_nu), precision = exp(-log_sigma2 - log_nu), square = gap * gap * precision;
    double loss = log1p(square), weight = (nu + 1) / (2 * (1 + square));
    double of_scale = weight * square;
    return {-(nu + 1) / 2 * loss, -2 * weight * precision * gap, {of_scale, of_scale - nu / 2 * loss}};
}
