__device__ inline Row gaussian_identity(double gap, double, double) {
    return {-gap * gap / 2, -gap};
}

__device__ inline Row gaussian_log(double eta, double y, double) {
    double mean = exp(eta), residual = y - mean;
    return {-residual * residual / 2, residual * mean};
}

__device__ inline Row gaussian_inverse(double eta, double y, double) {
    double mean = 1 / eta, residual = mean - y;
    return {-residual * residual / 2, residual * mean * mean};
}
