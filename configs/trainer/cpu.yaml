accelerator: cpu
max_epochs: 20
gradient_clip_val: 1.0
