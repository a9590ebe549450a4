"""Fine-tuning a pretrained text encoder, beside the heads on its frozen embeddings.

`plan.py` decides whether to fine-tune and how, `loop.py` trains the encoder, and `learner.py`
chooses between the result and the frozen heads.
"""
