# yaml-language-server: $schema=schema.json
# For a long job on several ranks. Replace the names with your own model's.
recommended: true

watchpoints:
  - name: huge-gradients
    severity: fault
    condition: gradient_too_large
    abs_mean_gt: 1e2
    max_gt: 1e4

  - name: gradient-spike
    severity: warning
    condition: spike
    statistic: l2
    ratio_gt: 20
    select:
      role: gradient
      steps: 100-  # after the warm-up

  - name: odd-rank
    severity: warning
    condition: rank_outlier
    select: {role: gradient}

  - name: replicas-drift
    severity: fault
    condition: replicas_differ
    select:
      exclude: "*embedding*"  # sharded, so it differs by design

  - name: dead-relu
    severity: warning
    condition: dead
    for_steps: 20
    select: {op_type: ReLU}

  - name: saturated-gates
    severity: note
    condition: saturated

  - name: loss-stalls
    severity: warning
    condition: loss_plateau
    for_steps: 500
    select:
      glob: "Default/*_loss_fn*/ReduceMean-op*"
      ranks: 0
