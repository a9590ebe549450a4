"""The learner for vectors: a table's encoded columns, or a frozen pretrained model's embeddings.

It cross-validates several MLPs and boosted trees, and selects a weighted ensemble of them by their
out-of-fold predictions. Start with `learner.py`.
"""
