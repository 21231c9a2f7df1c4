// The term that depends on the gap alone is in the normaliser, which stays on the CPU.
__device__ inline Row ordinal_logit(double eta, double, double sign, double cut, double gap) {
    double lower = sign * (cut - eta), upper = lower + gap;
    double low = exp(-fabs(lower)), high = exp(-fabs(upper));
    double value = (lower > 0 ? -lower : 0) + (upper < 0 ? upper : 0) - log((1 + low) * (1 + high));
    double of_gap = (upper < 0 ? 1 : high) / (1 + high);
    double slope = sign * (of_gap - (lower > 0 ? 1 : low) / (1 + low));
    return {value, -slope, {slope, of_gap}};
}

__device__ inline Row ordinal_probit(double eta, double, double sign, double cut, double gap) {
    double lower = sign * (cut - eta), total = 2 * lower + gap;
    double near = total < 0 ? lower + gap : -lower, bell = exp(-near * near / 2);
    double ratio = exp(-gap * fabs(total) / 2);
    double of_near = erfcx(fabs(near) * 0.70710678118654752) / 2;
    double of_far = ratio * erfcx((gap - near) * 0.70710678118654752) / 2;
    double factor = near < 0 ? of_near - of_far : 1 - bell * (of_near + of_far);
    if (factor < 1e-100) factor = 1e-100;
    double height = 0.39894228040143268 * (near < 0 ? 1 : bell) / factor;
    double slope = sign * (total < 0 ? height : -height) * (1 - ratio);
    double value = (near < 0 ? -near * near / 2 : 0) + log(factor);
    return {value, -slope, {slope, total < 0 ? height : height * ratio}};
}
