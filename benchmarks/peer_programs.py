"""The programs that bench.py times beside calmix's commands, each in a process of its own.

Each imports only the libraries that it needs, because start-up counts on both sides.

    python peer_programs.py FUNCTION ARGUMENT ...
"""

import sys
from pathlib import Path

# The defaults of `calmix train`.
IMAGE_BACKBONE = "facebook/dinov2-small"
TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_BATCH_SIZE = 16
TEXT_BATCH_SIZE = 64


def read_csv(file: str) -> None:
    """Read a file with pandas, and do nothing more."""
    import pandas as pd

    pd.read_csv(file)


def fit_logistic_regression(file: str) -> None:
    """Recalibrate a file of labels and logits by a logistic regression."""
    import pandas as pd
    from sklearn.linear_model import LogisticRegression

    frame = pd.read_csv(file)
    LogisticRegression().fit(frame.drop(columns="label"), frame["label"])


def fit_catboost(train_file: str, test_file: str) -> None:
    """Fit five bagged CatBoost classifiers to the column `label`, and predict the test file."""
    import pandas as pd
    import table_peers

    x = pd.read_csv(train_file)
    y = x.pop("label").to_numpy()
    table_peers.catboost_classifier(x, y, pd.read_csv(test_file).drop(columns="label"), seed=0)


def predict_catboost(folder: str, file: str, out: str) -> None:
    """Predict a CSV file with the CatBoost classifiers in a folder, and write Parquet."""
    import pandas as pd
    import table_peers
    from catboost import CatBoostClassifier

    models = [CatBoostClassifier().load_model(path) for path in Path(folder).iterdir()]
    probs = table_peers.mean_probabilities(models, pd.read_csv(file))
    pd.DataFrame(probs).add_prefix("p_").to_parquet(out)


def embed_photos(folder: str) -> None:
    """Decode and embed the photos in folders such as train/hat, with transformers."""
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel

    model = AutoModel.from_pretrained(IMAGE_BACKBONE)
    processor = AutoImageProcessor.from_pretrained(IMAGE_BACKBONE)
    files = sorted(Path(folder).glob("*/*/*"))
    with torch.no_grad():
        for first in range(0, len(files), IMAGE_BATCH_SIZE):
            batch = files[first : first + IMAGE_BATCH_SIZE]
            images = [Image.open(file).convert("RGB") for file in batch]
            model(**processor(images, return_tensors="pt"))


def embed_texts(*files: str) -> None:
    """Tokenise and embed the column `text` of CSV files, with transformers."""
    import pandas as pd
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(TEXT_ENCODER)
    tokenizer = AutoTokenizer.from_pretrained(TEXT_ENCODER)
    texts = [text for file in files for text in pd.read_csv(file)["text"]]
    texts.sort(key=len)  # so that batches need little padding
    with torch.no_grad():
        for first in range(0, len(texts), TEXT_BATCH_SIZE):
            batch = texts[first : first + TEXT_BATCH_SIZE]
            model(**tokenizer(batch, padding=True, truncation=True, return_tensors="pt"))


if __name__ == "__main__":
    function, *arguments = sys.argv[1:]
    globals()[function](*arguments)
