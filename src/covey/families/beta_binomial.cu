__device__ inline Row beta_binomial_logit(double eta, double wins, double losses, double log_kappa) {
    double softplus = log1p(exp(-fabs(eta)));
    double log_up = (eta < 0 ? eta : 0) - softplus, log_down = (eta < 0 ? 0 : -eta) - softplus;
    Row a = log_rising(log_kappa + log_up, wins), b = log_rising(log_kappa + log_down, losses);
    return {a.value + b.value, a.slope * exp(log_down) - b.slope * exp(log_up), {a.slope + b.slope}};
}
