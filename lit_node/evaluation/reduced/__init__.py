"""Models on POD coefficients, fitted in closed form: the baselines, and the fallback of `fit`."""
