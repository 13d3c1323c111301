"""The training loop (`trainer.py`), and its batches, steps, optimizers and checkpoints."""
