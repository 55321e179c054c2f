# The paper's combinations on the step flow beside those with the optimal spreading, which keep their defaults.
# scripts/tune_policies.py chose the others' settings, on a bfs_gnn.yaml run's validation split.
sweep:
  case: shedding
  budget: 64
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
methods:
  - {policy: deim, spreading: none, gain: 1.0, window: 32}
  - {policy: deim, spreading: rbf, gain: 3.0, ridge: 0.1, window: 32}
  - {policy: deim_kde, spreading: none, gain: 10.0, kde: sampled, bandwidth: 2.0, window: 12}
  - {policy: deim_kde, spreading: rbf, gain: 3.0, ridge: 0.1, kde: sampled, bandwidth: 2.0, window: 20}
  - {policy: random, spreading: none, gain: 10.0}
  - {policy: random, spreading: rbf, gain: 3.0, ridge: 0.1}
  - {policy: uniform, spreading: none, gain: 10.0}
  - {policy: uniform, spreading: rbf, gain: 0.3, ridge: 0.01}
  - {policy: top_rhs, spreading: none, gain: 10.0}
  - {policy: top_rhs, spreading: rbf, gain: 0.3, width: 0.5, ridge: 1.0}
  - {policy: uniform, spreading: enkf, width: 0.15, model_noise: 0.03, inflation: 1.0}
  - {policy: random, spreading: optimal}
  - {policy: deim_kde, spreading: optimal}
  - {policy: adaptive}
