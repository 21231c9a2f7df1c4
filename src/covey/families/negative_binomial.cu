// The normaliser, which has a row only for each distinct count, stays on the CPU.
__device__ inline Row negative_binomial_log(double eta, double count, double, double log_theta) {
    double theta = exp(log_theta), log_odds = eta - log_theta;
    double odds = exp(-fabs(log_odds)), softplus = log1p(odds);
    double of_successes = count * ((log_odds < 0 ? log_odds : 0) - softplus);
    double of_failures = theta * ((log_odds < 0 ? 0 : -log_odds) - softplus);
    double slope = (log_odds < 0 ? count - theta * odds : count * odds - theta) / (1 + odds);
    return {of_successes + of_failures, slope, {of_failures - slope}};
}
