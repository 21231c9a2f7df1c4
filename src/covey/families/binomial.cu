// The log probability of a success, and its slope.
__device__ inline Row logit(double eta) {
    double odds = exp(-fabs(eta));
    return {(eta < 0 ? eta : 0) - log1p(odds), (eta < 0 ? 1 : odds) / (1 + odds)};
}

__device__ inline Row probit(double eta) {
    double scaled = erfcx(fabs(eta) * 0.70710678118654752) / 2, log_bell = -eta * eta / 2;
    if (eta < 0) return {log_bell + log(scaled), 0.39894228040143268 / scaled};
    double bell = exp(log_bell);
    return {log1p(-bell * scaled), 0.39894228040143268 * bell / (1 - bell * scaled)};
}

// A symmetric link gives a failure the probability of a success at -eta.
template <Row success(double)>
__device__ inline Row binary(double eta, double sign) {
    Row row = success(sign * eta);
    return {row.value, sign * row.slope};
}

template <Row success(double)>
__device__ inline Row counts(double eta, double wins, double losses) {
    Row up = success(eta), down = success(-eta);
    return {wins * up.value + losses * down.value, wins * up.slope - losses * down.slope};
}

__device__ inline Row logit_binary(double eta, double a, double) { return binary<logit>(eta, a); }
__device__ inline Row probit_binary(double eta, double a, double) { return binary<probit>(eta, a); }
__device__ inline Row logit_counts(double eta, double a, double b) { return counts<logit>(eta, a, b); }
__device__ inline Row probit_counts(double eta, double a, double b) { return counts<probit>(eta, a, b); }

__device__ inline Row cloglog_counts(double eta, double wins, double losses) {
    double hazard = exp(fmin(fmax(eta, -708.0), 708.0)), rate = -expm1(-hazard);
    double factor = eta < 0 ? rate / hazard : rate;
    double value = wins * ((eta >= 0 ? 0 : eta) + log(factor)) - losses * hazard;
    return {value, wins * (hazard * (1 - rate) / rate) - losses * hazard};
}

__device__ inline Row cloglog_binary(double eta, double sign, double) {
    return cloglog_counts(eta, sign > 0, sign < 0);
}
