__device__ inline Row beta_logit(double eta, double log_y, double log_rest, double log_kappa) {
    double softplus = log1p(exp(-fabs(eta))), kappa = exp(log_kappa);
    double log_up = fmin(eta, 0.0) - softplus, log_down = fmin(-eta, 0.0) - softplus;
    double up = exp(log_up), down = exp(log_down), first = kappa * up, second = kappa * down;
    double loss = first * (log_up - log_y) + second * (log_down - log_rest);
    Row a = stirling_remainder(first, log_kappa + log_up);
    Row b = stirling_remainder(second, log_kappa + log_down);
    double value = (log_kappa + log_up + log_down) / 2 - loss - a.value - b.value;
    double slope = (0.5 - a.slope) * down - (0.5 - b.slope) * up;
    slope -= first * down * (eta - (log_y - log_rest));
    return {value, slope, {0.5 - loss - a.slope - b.slope}};
}
