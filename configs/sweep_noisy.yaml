# As sweep_policies.yaml, with noise of 5% of the data's standard deviation.
# scripts/tune_policies.py --noise 0.05 chose the settings, on a vortex_cnn.yaml run's validation split.
sweep:
  case: [asymmetric, vertical]
  budget: 64
  seed: [0, 1, 2]
  noise: 0.05
methods:
  - {policy: deim, spreading: none, gain: 0.1, window: 32}
  - {policy: deim, spreading: rbf, gain: 0.3, width: 0.35, ridge: 0.01, window: 32}
  - {policy: deim_kde, spreading: none, gain: 10.0, kde: sampled, bandwidth: 0.5, window: 12}
  - {policy: deim_kde, spreading: rbf, gain: 0.1, width: 0.35, ridge: 0.01, kde: sampled, bandwidth: 0.5, window: 20}
  - {policy: random, spreading: none, gain: 10.0}
  - {policy: random, spreading: rbf, gain: 0.3, width: 0.25, ridge: 0.01}
  - {policy: uniform, spreading: none, gain: 0.1}
  - {policy: uniform, spreading: rbf, gain: 0.1, width: 0.25, ridge: 0.001}
  - {policy: top_rhs, spreading: none, gain: 3.0}
  - {policy: top_rhs, spreading: rbf, gain: 10.0, width: 0.1, ridge: 0.001}
  - {policy: uniform, spreading: enkf, width: 0.5, model_noise: 0.3, inflation: 1.02}
  - {policy: random, spreading: optimal, gain: 10.0, width: 0.25, window: 6}
  - {policy: deim_kde, spreading: optimal, gain: 10.0, width: 0.7, kde: sampled, bandwidth: 0.5, window: 20}
  - {policy: adaptive, spreading: optimal, gain: 10.0, width: 0.5, window: 32}
