__device__ inline Row poisson_log(double gap, double count, double at_least_one) {
    double excess = at_least_one * expm1(gap);
    return {count * gap - excess, (count - at_least_one) - excess};
}
