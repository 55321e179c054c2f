seed_everything: 0
model:
  network:
    class_path: lit_node.networks.MlpNetwork
    init_args:
      layers:
      - 6
      activations:
      - silu
      time_dependent: false
      linear: true
      decay: 1.0e-06
      smoothness: 0.003
      initial_std: null
  scaling: true
  solver: rk4
  substeps: null
  rtol: 1.0e-05
  atol: 1.0e-06
  adjoint: false
  checkpointing: false
  derivative_epochs: 1
  rollout_length: null
  ramp_epochs: null
  loss: rmse
  optimizer: soap
  learning_rate: 0.01
  schedule: cosine
  clip: 10.0
  replay: 0
  replay_reset: 0.02
  replay_pull: 0.05
  hidden_states: 1
  compiled: false
data:
  path: position.csv
  simulator: null
  time: null
  variables: null
  series: null
  inputs: null
  axes: null
  periodic: null
  split: auto
  from_start: false
  batch_size: 64
  batches_per_epoch: 25
  scored_snapshots: 20000
deim:
  window: null
  stride: null
  modes: null
  energy: null
  method: greedy
  oversampling: 0
  every_n_epochs: 0
nudging:
  policies: []
  spreading: null
  gain: 3.0
  budget: null
  window: 32
  bandwidth: 0.5
  interval: 1
  noise: 0.0
  every_n_epochs: 0
baselines:
  modes: 16
  points: 32
portraits:
  every_n_epochs: 0
explain:
  positive: []
  conserved: []
  hold: {}
  triples: []
  components: 3
  probes: []
  spans: null
  starts: 8
wandb:
  mode: disabled
  project: lit_node
  entity: null
  group: null
  tags: []
  artifacts: false
  timeout: 30
trainer:
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: 64-true
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: 2
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: false
  use_distributed_sampler: false
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
optimizer: null
lr_scheduler: null
