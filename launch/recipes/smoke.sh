# shellcheck shell=bash
# Two steps and a few validation questions: does this model, data and machine work at all?

DATA+=(data.val_max_samples=8)
TRAINER+=(trainer.total_training_steps=2)
