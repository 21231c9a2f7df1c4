__device__ inline Row gamma_log(double gap, double, double) {
    double excess = expm1(-gap);
    return {-gap - excess, excess};
}
