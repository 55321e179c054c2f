# As sweep_policies.yaml, with sensors that stay where they are.
# scripts/tune_policies.py --moving false chose the settings, on a vortex_cnn.yaml run's validation split.
sweep:
  case: [asymmetric, vertical]
  budget: 64
  seed: [0, 1, 2]
  moving: false
methods:
  - {policy: deim, spreading: none, gain: 10.0, window: 32}
  - {policy: deim, spreading: rbf, gain: 0.1, width: 0.25, ridge: 0.001, window: 32}
  - {policy: deim_kde, spreading: none, gain: 10.0, kde: sampled, bandwidth: 0.5, window: 32}
  - {policy: deim_kde, spreading: rbf, gain: 0.1, width: 0.25, ridge: 0.001, kde: sampled, bandwidth: 1.0, window: 6}
  - {policy: random, spreading: none, gain: 0.3}
  - {policy: random, spreading: rbf, gain: 0.1, width: 0.35, ridge: 0.1}
  - {policy: uniform, spreading: none, gain: 10.0}
  - {policy: uniform, spreading: rbf, gain: 0.3, width: 0.25, ridge: 0.001}
  - {policy: top_rhs, spreading: none, gain: 0.3}
  - {policy: top_rhs, spreading: rbf, gain: 0.1, width: 0.25, ridge: 0.001}
  - {policy: uniform, spreading: enkf, width: 0.25, model_noise: 0.03, inflation: 1.02}
  - {policy: random, spreading: optimal, gain: 10.0, width: 0.35, window: 6}
  - {policy: deim_kde, spreading: optimal, gain: 0.3, width: 1.0, kde: sampled, bandwidth: 0.5, window: 32}
  - {policy: adaptive, spreading: optimal, gain: 1.0, width: 0.7, window: 6}
