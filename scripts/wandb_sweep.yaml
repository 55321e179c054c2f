# wandb sweep scripts/wandb_sweep.yaml, then: wandb agent SWEEP_ID
method: bayes
metric:
  name: val/mean_error
  goal: minimize
parameters:
  model.learning_rate: {distribution: log_uniform_values, min: 0.003, max: 0.05}
  model.network.filters: {values: [3, 4, 6]}
  model.network.sparsity: {distribution: log_uniform_values, min: 0.0001, max: 0.01}
command: ["${env}", "${interpreter}", -m, lit_node, fit, --config, vortex.yaml, "${args}"]
